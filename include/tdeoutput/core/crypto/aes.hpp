// The AES block function with its key schedule kept, so that a row costs no key set-up.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <memory>

struct evp_cipher_ctx_st;

namespace tde {

inline constexpr std::size_t aes_block_size = 16;

class AesBlocks {
public:
    enum class Direction : std::uint8_t { decrypt, encrypt };

    // The key has 16 or 32 bytes.
    explicit AesBlocks(ConstBytes key, Direction direction = Direction::encrypt);

    // Transforms whole blocks in place.
    void apply(Bytes blocks);

private:
    struct Release {
        void operator()(evp_cipher_ctx_st* context) const noexcept;
    };
    std::unique_ptr<evp_cipher_ctx_st, Release> context_;
};

} // namespace tde
