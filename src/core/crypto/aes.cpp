#include "tdeoutput/core/crypto/aes.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <openssl/evp.h>

namespace tde {

void AesBlocks::Release::operator()(EVP_CIPHER_CTX* context) const noexcept
{
    EVP_CIPHER_CTX_free(context); // wipes the key schedule
}

AesBlocks::AesBlocks(ConstBytes key, Direction direction) : context_(EVP_CIPHER_CTX_new())
{
    if (key.size() != 16 && key.size() != 32)
        throw Error(Cause::internal, "An AES key must have 16 or 32 bytes.");
    const EVP_CIPHER* cipher = key.size() == 16 ? EVP_aes_128_ecb() : EVP_aes_256_ecb();
    if (!context_ ||
        EVP_CipherInit_ex(context_.get(), cipher, nullptr, key.data(), nullptr,
                          direction == Direction::encrypt ? 1 : 0) != 1 ||
        EVP_CIPHER_CTX_set_padding(context_.get(), 0) != 1)
        throw Error(Cause::internal, "OpenSSL could not set up AES.");
}

void AesBlocks::apply(Bytes blocks)
{
    if (EVP_Cipher(context_.get(), blocks.data(), blocks.data(),
                   static_cast<unsigned>(blocks.size())) <= 0)
        throw Error(Cause::internal, "OpenSSL could not run AES.");
}

} // namespace tde
