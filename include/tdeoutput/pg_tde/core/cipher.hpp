// The cipher of pg_tde's tuple-level tables: AES-128 in counter mode, with a little-endian counter.
#pragma once

#include "tdeoutput/core/crypto/aes.hpp"
#include "tdeoutput/core/formats/row.hpp"

#include <array>

namespace tde::pg_tde {

// Where a row version was put, which is its IV.
struct Position {
    std::uint32_t block;
    std::uint16_t offset;
};

// Encrypting and decrypting are the same operation. All of them work in place.
class Cipher {
public:
    explicit Cipher(ConstBytes relation_key) : aes_(relation_key) {}

    // `data` starts `start` bytes into the data area of the row at `position`.
    void apply_to_row(Position position, Bytes data, std::size_t start = 0);

    // `stored` is a whole TOAST value: its chunks, joined.
    void apply_to_value(std::uint32_t value_id, bool is_compressed, Bytes stored);

private:
    using Iv = std::array<std::uint8_t, 12>;
    void apply(const Iv& iv, Bytes data, std::size_t start);

    AesBlocks aes_;
};

// When an UPDATE changes the key, pg_tde cuts the key columns out of the still encrypted old row.
// This decrypts those pieces, or throws if their places in the old row are not certain.
void decrypt_old_key(Cipher& cipher, Position old_position, const RowImage& key, Columns columns);

// Throws what decrypt_old_key may throw for a table with that key.
void check_old_keys(Columns columns, std::span<const bool> is_key);

} // namespace tde::pg_tde
