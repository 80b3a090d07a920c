// pglogical's first copy of a table with a row filter uses a scan that only heap allows. Its
// subscriber overlooks an error once COPY has begun, and takes the table for empty.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::policy {

// For the planner's hook, which runs before COPY begins.
void refuse_filtered_copy(const Query& query);

} // namespace tde::policy
