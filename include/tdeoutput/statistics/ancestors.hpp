// A parent's statistics are drawn from its descendants' rows. These are lists of OIDs.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::statistics {

// The table comes first.
List* table_and_ancestors(Oid table);

// Those of them that the running command works on, known by its having them open under that lock.
List* targets_of_command(Oid table, LOCKMODE lock);

} // namespace tde::statistics
