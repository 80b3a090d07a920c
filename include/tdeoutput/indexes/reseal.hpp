// Brings a table's sealed indexes under another key. Values keep their length and their place.
#pragma once

#include "tdeoutput/core/formats/envelope.hpp"
#include "tdeoutput/pg/server.hpp"

namespace tde::indexes {

enum class Resealing : std::uint8_t { done, unfinished, blocked };

// Goes on from where each label says, and takes the pages that it reads from `blocks_left`. No one
// may still write under another key. It never waits for a lock.
Resealing reseal_indexes(Relation table, KeyId key, BlockNumber& blocks_left,
                         BufferAccessStrategy strategy);

} // namespace tde::indexes
