// pg_restore_attribute_stats() would store its arguments in the clear. No hook sees the arguments
// of a built-in function, so its calls become calls of tde_heap.restore_attribute_stats().
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::statistics {

// Before the query is planned.
void redirect_restores(Query* query);

// A function is about to be called. Some calls pass no planner, or come from a function that it
// inlines.
void refuse_direct_restore(Oid function);

} // namespace tde::statistics
