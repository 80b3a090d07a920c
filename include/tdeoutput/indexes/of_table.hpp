// Questions about all the indexes of an encrypted table.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "nodes/pathnodes.h"
}

namespace tde::indexes {

// False, with a warning, if a sealed index cannot be opened now.
bool can_vacuum_indexes(Relation table);

// No scan reads a label, whose pages would turn the planner from a small table's indexes.
void discount_labels(Oid table, const RelOptInfo& relation);

// Raises an error if the server's own code would be let loose on a sealed index.
void require_protected_indexes(Relation table);

} // namespace tde::indexes
