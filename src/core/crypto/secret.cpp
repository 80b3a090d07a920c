#include "tdeoutput/core/crypto/secret.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <algorithm>
#include <new>
#include <openssl/crypto.h>
#include <openssl/rand.h>

namespace tde {

void wipe(Bytes bytes) noexcept
{
    OPENSSL_cleanse(bytes.data(), bytes.size());
}

void fill_random(Bytes bytes)
{
    if (RAND_priv_bytes(bytes.data(), static_cast<int>(bytes.size())) != 1)
        throw Error(Cause::internal, "OpenSSL could not produce random bytes.");
}

void Secret::Release::operator()(std::uint8_t* data) const noexcept
{
    OPENSSL_clear_free(data, capacity);
}

Secret::Secret(std::size_t size)
    : data_(static_cast<std::uint8_t*>(OPENSSL_zalloc(size + 1)), Release{size}), size_(size)
{
    if (!data_)
        throw std::bad_alloc();
}

Secret::Secret(ConstBytes content) : Secret(content.size())
{
    std::ranges::copy(content, data_.get());
}

Secret Secret::random(std::size_t size)
{
    Secret secret(size);
    fill_random(secret.bytes());
    return secret;
}

bool Secret::operator==(const Secret& other) const noexcept
{
    return size_ == other.size_ && CRYPTO_memcmp(data_.get(), other.data_.get(), size_) == 0;
}

} // namespace tde
