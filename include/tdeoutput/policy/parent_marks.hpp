// A partitioned table that names no method, as none can before 17, and has no partition either, has
// nothing to show that its partitions are to be encrypted. So it gets a *mark*: a row of
// pg_statistic for a column that does not exist, which goes when the table does.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::policy {

// The caller's lock on the table conflicts with itself.
void mark_parent(Oid table);
bool is_marked_parent(Oid table);

// For the server's events on objects of any catalog. Marks the parent that an encrypted partition
// leaves.
void watch_leaving_partitions(ObjectAccessType event, Oid catalog, Oid object, const void* details);

} // namespace tde::policy
