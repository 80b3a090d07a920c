// Cutting empty pages off the key store. VACUUM must not: it knows nothing of those who read the
// store without its lock, and it would free blocks that still hold keys, here and on standbys.
#pragma once

#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::keys {

extern const pg::SharedArea truncation_area;

// While preloading.
void guard_replayed_truncations();

// The caller has the store to itself.
void truncate_store(Relation store, BlockNumber blocks);

// For a reader that lacks the store's lock. InvalidBuffer if the block has been cut off. It waits
// only while a file is being cut, never for a transaction. The buffer must be
// given back with release_unguarded_block().
Buffer read_unguarded_block(const pg::Locator& file, BlockNumber block);
void release_unguarded_block(Buffer buffer);

} // namespace tde::keys
