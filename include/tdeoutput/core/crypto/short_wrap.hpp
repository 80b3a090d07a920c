// AES-256 key wrap with padding (RFC 5649) for 1 to 8 bytes, which makes one authenticated block.
#pragma once

#include "tdeoutput/core/crypto/aes.hpp"

namespace tde {

class ShortWrap {
public:
    static constexpr std::size_t key_size = 32;
    static constexpr std::size_t max_plain_size = 8;
    static constexpr std::size_t sealed_size = aes_block_size;

    explicit ShortWrap(ConstBytes key, Route route = usual_route());

    void seal(ConstBytes plain, std::uint8_t* out);

    // The plaintext's size, or 0 if the block is not authentic. `out` has room for a block.
    [[nodiscard]] std::size_t open(const std::uint8_t* sealed, std::uint8_t* out);

private:
    Route route_;
    EvpContext encryption_;
    EvpContext decryption_;
};

} // namespace tde
