#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::conversion {

// The table, its TOAST table and its indexes.
List* parts_of(Oid table);

// Gives the table the files and the access method of its copy, and drops the copy with the old
// ones. The caller holds the strongest lock on all parts of both, and has none of them open.
void swap_with_copy(Oid table);

} // namespace tde::conversion
