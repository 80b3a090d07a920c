// AES-256-GCM for many small messages under one key.
#pragma once

#include "tdeoutput/core/crypto/aes.hpp"

#include <array>

struct gcm128_context;

namespace tde {

// Setting an IV through EVP costs more than encrypting a row. So Route::modes drives OpenSSL's GCM
// through its mode interface, with all of a message's key stream from one call to OpenSSL's AES.
class Gcm {
public:
    static constexpr std::size_t key_size = 32;
    static constexpr std::size_t tag_size = 16;
    using Nonce = std::array<std::uint8_t, 12>;

    explicit Gcm(ConstBytes key, Route route = usual_route());
    Gcm(const Gcm&) = delete; // OpenSSL holds our address
    Gcm& operator=(const Gcm&) = delete;
    Gcm(Gcm&&) = delete;
    Gcm& operator=(Gcm&&) = delete;
    ~Gcm();

    // Writes the ciphertext and then the tag.
    void seal(const Nonce& nonce, ConstBytes context, ConstBytes plain, std::uint8_t* out);

    // `sealed` is ciphertext and tag, and `out` may be its start. On false, `out` is wiped.
    [[nodiscard]] bool open(const Nonce& nonce, ConstBytes context, ConstBytes sealed,
                            std::uint8_t* out);

    // As open(), for less work and no plaintext.
    [[nodiscard]] bool authenticate(const Nonce& nonce, ConstBytes context, ConstBytes sealed);

private:
    class KeyStream;

    static void next_block(const std::uint8_t* counter, std::uint8_t* out, const void* self);
    static void next_blocks(const std::uint8_t* in, std::uint8_t* out, std::size_t count,
                            const void* self, const std::uint8_t* counter);
    void begin(const Nonce& nonce, ConstBytes context);
    bool run_evp(Direction direction, const Nonce& nonce, ConstBytes context, ConstBytes in,
                 std::uint8_t* out, std::uint8_t* tag);

    EvpContext evp_; // null on the other route
    AesBlocks aes_;
    gcm128_context* mode_ = nullptr;
    const std::uint8_t* stream_ = nullptr; // of the current message; block i has counter i + 1
};

// Nonces count up from a random 96-bit start. Nothing is stored, so no crash, failover or restored
// copy can make one repeat, short of two such ranges overlapping by chance.
class NonceSource {
public:
    Gcm::Nonce next();

private:
    std::uint64_t low_ = 0;
    std::uint32_t high_ = 0;
    bool is_seeded_ = false;
};

} // namespace tde
