// pg_tde's counter mode and key wrapping.
#pragma once

#include "server.hpp"

namespace stand_in {

constexpr std::size_t block_size = 16;
using AesBlock = std::array<uint8, block_size>;
using Key = AesBlock;

// Each of these two is its own inverse.
void crypt_row(const Key& key, const ItemPointerData& place, HeapTuple row);
void crypt_value(const Key& key, Oid value, std::size_t position, std::span<char> bytes);

Key wrap_key(const Key& principal, Key key);
Key unwrap_key(const Key& principal, Key wrapped);
Key random_key();

} // namespace stand_in
