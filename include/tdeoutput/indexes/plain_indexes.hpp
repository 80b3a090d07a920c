// Only B-trees are sealed. Any other index of an encrypted table would hold its values in the
// clear, and is made only with tde_heap.allow_plain_indexes, or in the place of one that is there.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::indexes {

void define_settings();

// Notes whether the command makes indexes anew.
void watch_rebuilds(Node* statement, pg::RunCommand run);

// For each relation that is about to be dropped.
void note_dropped_index(Oid relation);

// For each new relation. `is_internal` is the server's word that no user has named it.
void refuse_new_plain_indexes(Oid relation, bool is_internal);

// For a locked table that is to become an encrypted one.
void refuse_plain_indexes_of(Oid table);

// For a scan of an encrypted table that gives the index its values in the clear.
void refuse_plain_btree_build(Relation index);

} // namespace tde::indexes
