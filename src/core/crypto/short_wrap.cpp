#include "tdeoutput/core/crypto/short_wrap.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/modes.h>

namespace tde {
namespace {

// EVP's key wrap computes AES from tables. This lends the mode the processor's instructions.
struct BlockFunction {
    static void call(const std::uint8_t* in, std::uint8_t* out, const void* self) noexcept
    {
        const auto& function = *static_cast<const BlockFunction*>(self);
        function.has_worked = EVP_Cipher(function.context, out, in, aes_block_size) > 0;
    }

    EVP_CIPHER_CTX* context;
    mutable bool has_worked = false;
};

EvpContext make_context(ConstBytes key, Route route, Direction direction)
{
    return make_evp_context(route == Route::evp ? EVP_aes_256_wrap_pad() : EVP_aes_256_ecb(), key,
                            direction);
}

// The size of the result, or 0.
std::size_t run_evp(EVP_CIPHER_CTX* context, ConstBytes in, std::uint8_t* out) noexcept
{
    int size = 0;
    if (EVP_CipherUpdate(context, out, &size, in.data(), static_cast<int>(in.size())) == 1 &&
        size > 0)
        return size;
    ERR_clear_error(); // the server's TLS code reads the same queue
    return 0;
}

} // namespace

ShortWrap::ShortWrap(ConstBytes key, Route route)
    : route_(route), encryption_(make_context(key, route, Direction::encrypt)),
      decryption_(make_context(key, route, Direction::decrypt))
{
}

void ShortWrap::seal(ConstBytes plain, std::uint8_t* out)
{
    if (plain.empty() || plain.size() > max_plain_size)
        throw Error(Cause::internal, "A value does not fit one block.");
    BlockFunction aes{encryption_.get()};
    const bool is_done = route_ == Route::evp
                             ? run_evp(aes.context, plain, out) == sealed_size
                             : CRYPTO_128_wrap_pad(&aes, nullptr, out, plain.data(), plain.size(),
                                                   BlockFunction::call) == sealed_size &&
                                   aes.has_worked;
    if (!is_done)
        throw Error(Cause::internal, "OpenSSL could not encrypt.");
}

std::size_t ShortWrap::open(const std::uint8_t* sealed, std::uint8_t* out)
{
    BlockFunction aes{decryption_.get()};
    if (route_ == Route::evp)
        return run_evp(aes.context, {sealed, sealed_size}, out);
    const std::size_t size =
        CRYPTO_128_unwrap_pad(&aes, nullptr, out, sealed, sealed_size, BlockFunction::call);
    if (!aes.has_worked)
        throw Error(Cause::internal, "OpenSSL could not run AES.");
    return size;
}

} // namespace tde
