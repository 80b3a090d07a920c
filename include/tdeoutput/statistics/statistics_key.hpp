// The key of a table's statistics, and of those of its indexes and statistics objects. The table's
// own would not do: statistics outlive a rewrite, and a partitioned table has no file.
#pragma once

#include "tdeoutput/keys/key_cache.hpp"

namespace tde::statistics {

// Makes one if there is none.
KeyId key_for(Relation table);

bool has_key(Oid table);

// With the transaction. False if there was none.
bool retire_key(Oid table);

// In place, so that it conflicts with no ANALYZE. The key stays in use until it is retired.
void supersede_key(Oid table);

// Null with the reason in `failure`, which is also the answer for a while: a plan asks many times.
Gcm* find_cipher(KeyId key, Failure& failure);

} // namespace tde::statistics
