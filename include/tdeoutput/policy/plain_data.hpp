// What tde_heap.require_encryption refuses. Relations are judged as the server makes them, which
// covers every spelling of a command. Plain tables that exist stay in use until they are converted.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::policy {

// For each new relation.
void refuse_plain_table(Oid relation);

// For a new index that takes the place of no other.
void refuse_index_of_plain_table(Relation index);

// ATTACH PARTITION, INHERIT and REFRESH, which make no relation that would tell.
void refuse_new_uses_of_plain_tables(Node* statement, pg::RunCommand run);

// For the server's events on objects of any catalog.
void refuse_large_objects(ObjectAccessType event, Oid catalog, Oid object);

} // namespace tde::policy
