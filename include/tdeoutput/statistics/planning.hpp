// Gives the planner the real rows of sealed statistics. Where one cannot be opened, the planner
// reads the stored row, which only lacks the values.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

extern "C" {
#include "utils/selfuncs.h"
}

namespace tde::statistics {

// True if they have filled in `result`.
bool find_for_column(PlannerInfo* root, const RangeTblEntry& table, AttrNumber column,
                     VariableStatData& result);
bool find_for_index(PlannerInfo* root, Oid index, AttrNumber column, VariableStatData& result);

// Extended statistics have no hook. So the catalog cache's entry is pinned and pointed at the real
// row until run_planner returns. If an invalidation replaces the entry meanwhile, that one plan
// gets the stored row.
void show_extended_statistics(const RelOptInfo& relation);
void run_planner(pg::RunCommand run);

} // namespace tde::statistics
