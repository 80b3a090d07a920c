// The part of ANALYZE that the server leaves out when it gets no rows.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::statistics {

// Computes and stores whichever of the table's own and inherited statistics must be sealed. The
// caller holds ShareUpdateExclusiveLock. `column_names` is NIL for all. False, with a warning, if
// the table's key cannot be had.
bool analyze(Oid table, const List* column_names);

// True while that runs, and so while it runs the functions of users.
bool is_analyzing();

} // namespace tde::statistics
