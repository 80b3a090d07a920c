// The AES block function with its key schedule kept, so that a row costs no key set-up.
#pragma once

#include "tdeoutput/core/crypto/evp.hpp"

namespace tde {

inline constexpr std::size_t aes_block_size = 16;

class AesBlocks {
public:
    // The key has 16 or 32 bytes.
    explicit AesBlocks(ConstBytes key, Direction direction = Direction::encrypt);

    // Transforms whole blocks in place.
    void apply(Bytes blocks);

private:
    EvpContext context_;
};

} // namespace tde
