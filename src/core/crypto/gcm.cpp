#include "tdeoutput/core/crypto/gcm.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/crypto/secret.hpp"

#include <new>
#include <openssl/evp.h>
#include <openssl/modes.h>

namespace tde {
namespace {

constexpr std::size_t max_message_size = 32768; // the largest page that PostgreSQL can be built for

// With a nonce of zeros. The counter is big-endian, and starts at 1.
constexpr auto counter_blocks = [] {
    std::array<std::uint8_t, max_message_size + aes_block_size> blocks{};
    for (std::size_t counter = 1; counter * aes_block_size <= blocks.size(); ++counter) {
        blocks[counter * aes_block_size - 2] = counter >> 8;
        blocks[counter * aes_block_size - 1] = counter & 0xFF;
    }
    return blocks;
}();

std::size_t stream_offset(const std::uint8_t* counter_block) noexcept
{
    const std::uint32_t counter =
        __builtin_bswap32(load<std::uint32_t>(counter_block + sizeof(Gcm::Nonce)));
    return counter == 0 ? 0 : (counter - 1) * aes_block_size; // 0 only for the hash key
}

} // namespace

// The encrypted counter blocks of one message: first the tag's mask, then the data's.
class Gcm::KeyStream {
public:
    KeyStream(Gcm& gcm, const Nonce& nonce, std::size_t size)
    {
        // Each block is stored whole, because AES would have to wait for one stored in parts.
        using Block = std::uint32_t __attribute__((vector_size(aes_block_size)));
        const Block start{load<std::uint32_t>(nonce.data()), load<std::uint32_t>(&nonce[4]),
                          load<std::uint32_t>(&nonce[8]), 0};
        std::size_t at = 0;
        for (; at < size + aes_block_size; at += aes_block_size)
            store(&blocks_[at], start | load<Block>(&counter_blocks[at]));
        gcm.aes_.apply({blocks_.data(), at});
        gcm.stream_ = blocks_.data();
    }

private:
    alignas(aes_block_size) std::array<std::uint8_t, max_message_size + aes_block_size> blocks_;
};

void Gcm::next_block(const std::uint8_t* counter, std::uint8_t* out, const void* self)
{
    std::memcpy(out, static_cast<const Gcm*>(self)->stream_ + stream_offset(counter),
                aes_block_size);
}

void Gcm::next_blocks(const std::uint8_t* in, std::uint8_t* out, std::size_t count,
                      const void* self, const std::uint8_t* counter)
{
    xor_bytes(in, static_cast<const Gcm*>(self)->stream_ + stream_offset(counter), out,
              count * aes_block_size);
}

Gcm::Gcm(ConstBytes key, Route route) : aes_(key)
{
    if (route == Route::evp) {
        evp_ = make_evp_context(EVP_aes_256_gcm(), key, Direction::encrypt);
        return;
    }
    Secret hash_key(aes_block_size);
    aes_.apply(hash_key.bytes());
    stream_ = hash_key.bytes().data();
    mode_ = CRYPTO_gcm128_new(this, next_block);
    stream_ = nullptr;
    if (mode_ == nullptr)
        throw std::bad_alloc();
}

Gcm::~Gcm()
{
    CRYPTO_gcm128_release(mode_); // wipes the hash key
}

void Gcm::begin(const Nonce& nonce, ConstBytes context)
{
    CRYPTO_gcm128_setiv(mode_, nonce.data(), nonce.size());
    if (!context.empty() && CRYPTO_gcm128_aad(mode_, context.data(), context.size()) != 0)
        throw Error(Cause::internal, "OpenSSL refused associated data.");
}

// False if the tag is wrong.
bool Gcm::run_evp(Direction direction, const Nonce& nonce, ConstBytes context, ConstBytes in,
                  std::uint8_t* out, std::uint8_t* tag)
{
    EVP_CIPHER_CTX* evp = evp_.get();
    const bool is_sealing = direction == Direction::encrypt;
    int size = 0;
    const auto update = [&](std::uint8_t* to, ConstBytes from) {
        return from.empty() ||
               EVP_CipherUpdate(evp, to, &size, from.data(), static_cast<int>(from.size())) == 1;
    };
    if (EVP_CipherInit_ex(evp, nullptr, nullptr, nullptr, nonce.data(), is_sealing ? 1 : 0) != 1 ||
        !update(nullptr, context) || !update(out, in) ||
        (!is_sealing && EVP_CIPHER_CTX_ctrl(evp, EVP_CTRL_AEAD_SET_TAG, tag_size, tag) != 1))
        throw Error(Cause::internal, "OpenSSL could not run GCM.");
    return EVP_CipherFinal_ex(evp, out + in.size(), &size) == 1 &&
           (!is_sealing || EVP_CIPHER_CTX_ctrl(evp, EVP_CTRL_AEAD_GET_TAG, tag_size, tag) == 1);
}

void Gcm::seal(const Nonce& nonce, ConstBytes context, ConstBytes plain, std::uint8_t* out)
{
    if (plain.size() > max_message_size)
        throw Error(Cause::internal, "A message is too long to be sealed.");
    if (evp_) [[unlikely]] {
        if (!run_evp(Direction::encrypt, nonce, context, plain, out, out + plain.size()))
            throw Error(Cause::internal, "OpenSSL could not encrypt.");
        return;
    }
    const KeyStream stream(*this, nonce, plain.size());
    begin(nonce, context);
    if (CRYPTO_gcm128_encrypt_ctr32(mode_, plain.data(), out, plain.size(), next_blocks) != 0)
        throw Error(Cause::internal, "OpenSSL could not encrypt.");
    CRYPTO_gcm128_tag(mode_, out + plain.size(), tag_size);
}

bool Gcm::open(const Nonce& nonce, ConstBytes context, ConstBytes sealed, std::uint8_t* out)
{
    if (sealed.size() < tag_size || sealed.size() - tag_size > max_message_size)
        return false;
    const std::size_t size = sealed.size() - tag_size;
    if (evp_) [[unlikely]] {
        auto tag = load<std::array<std::uint8_t, tag_size>>(&sealed[size]);
        if (run_evp(Direction::decrypt, nonce, context, sealed.first(size), out, tag.data()))
            return true;
    } else {
        const KeyStream stream(*this, nonce, size);
        begin(nonce, context);
        if (CRYPTO_gcm128_decrypt_ctr32(mode_, sealed.data(), out, size, next_blocks) == 0 &&
            CRYPTO_gcm128_finish(mode_, &sealed[size], tag_size) == 0)
            return true;
    }
    wipe({out, size});
    return false;
}

bool Gcm::authenticate(const Nonce& nonce, ConstBytes context, ConstBytes sealed)
{
    if (sealed.size() < tag_size || sealed.size() - tag_size > max_message_size)
        return false;
    const std::size_t size = sealed.size() - tag_size;
    std::array<std::uint8_t, max_message_size> unused;
    if (evp_) [[unlikely]] {
        const bool is_authentic = open(nonce, context, sealed, unused.data());
        wipe({unused.data(), size});
        return is_authentic;
    }
    // The tag is of the ciphertext, so of the key stream only its mask matters.
    static constexpr std::array<std::uint8_t, max_message_size + aes_block_size> no_stream{};
    const KeyStream mask(*this, nonce, 0);
    begin(nonce, context);
    stream_ = no_stream.data();
    const auto skip = [](const std::uint8_t*, std::uint8_t*, std::size_t, const void*,
                         const std::uint8_t*) {};
    return CRYPTO_gcm128_decrypt_ctr32(mode_, sealed.data(), unused.data(), size, skip) == 0 &&
           CRYPTO_gcm128_finish(mode_, &sealed[size], tag_size) == 0;
}

Gcm::Nonce NonceSource::next()
{
    if (!is_seeded_) {
        fill_random(bytes_at(&low_, sizeof low_));
        fill_random(bytes_at(&high_, sizeof high_));
        is_seeded_ = true;
    }
    if (++low_ == 0)
        ++high_;
    Gcm::Nonce nonce;
    store(nonce.data(), low_);
    store(&nonce[sizeof low_], high_);
    return nonce;
}

} // namespace tde
