#include "tdeoutput/core/crypto/aes.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <openssl/evp.h>

namespace tde {

AesBlocks::AesBlocks(ConstBytes key, Direction direction)
    : context_(make_evp_context(key.size() == 16 ? EVP_aes_128_ecb() : EVP_aes_256_ecb(), key,
                                direction))
{
}

void AesBlocks::apply(Bytes blocks)
{
    if (EVP_Cipher(context_.get(), blocks.data(), blocks.data(),
                   static_cast<unsigned>(blocks.size())) <= 0)
        throw Error(Cause::internal, "OpenSSL could not run AES.");
}

} // namespace tde
