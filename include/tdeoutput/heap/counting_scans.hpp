// A sequential scan whose rows are only counted. They are authenticated as always, but not
// decrypted.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "nodes/execnodes.h"
}

namespace tde::heap {

// In the flags of such a scan's slot, of which the server uses only the lowest few.
inline constexpr uint16 needs_no_column = 1 << 15;

// Call when the plan's state has been built.
void mark_counting_scans(PlanState* state);

} // namespace tde::heap
