// What the key store and the history of keys have in common. Both are materialized views of the
// extension that only the library reads and writes, and that no plugin may see.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::keys {

// In schema tde_heap. InvalidOid unless the extension owns it.
Oid own_relation(const char* name);

void insert_unseen(Relation relation, HeapTuple tuple, CommandId command, int options = 0);
void delete_unseen(Relation relation, ItemPointerData position);

// It leaves the file's length. The caller holds ShareUpdateExclusiveLock.
void vacuum_own_relation(Relation relation);

} // namespace tde::keys
