#pragma once

#include "tdeoutput/rekeying/job.hpp"

namespace tde::rekeying {

// The key of the re-keying that is under way, else of the one that is queued, else null.
keys::StoredKey* incoming_key(std::span<keys::StoredKey> table_keys);

struct Step {
    Pace pace;
    BlockNumber blocks;
};

// Takes a table's re-keying a little further, in the caller's transaction, and never waits for a
// lock. `table_keys` are all its keys that were not retired when the caller last looked.
Step take_rekeying_step(Oid table, std::span<keys::StoredKey> table_keys, BlockNumber max_blocks,
                        BufferAccessStrategy strategy);

} // namespace tde::rekeying
