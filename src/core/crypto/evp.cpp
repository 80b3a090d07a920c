#include "tdeoutput/core/crypto/evp.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <openssl/evp.h>

namespace tde {

Route usual_route() noexcept
{
    return EVP_default_properties_is_fips_enabled(nullptr) == 1 ? Route::evp : Route::modes;
}

void ReleaseEvpContext::operator()(EVP_CIPHER_CTX* context) const noexcept
{
    EVP_CIPHER_CTX_free(context); // wipes the key schedule
}

EvpContext make_evp_context(const EVP_CIPHER* cipher, ConstBytes key, Direction direction)
{
    if (std::ssize(key) != EVP_CIPHER_get_key_length(cipher))
        throw Error(Cause::internal, "An AES key has the wrong length.");
    EvpContext context(EVP_CIPHER_CTX_new());
    if (!context || EVP_CipherInit_ex(context.get(), cipher, nullptr, key.data(), nullptr,
                                      direction == Direction::encrypt ? 1 : 0) != 1)
        throw Error(Cause::internal, "OpenSSL could not set up AES.");
    return context;
}

} // namespace tde
