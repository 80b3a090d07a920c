// Changes to the key of stored statistics. Each leaves the old key retired.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::statistics {

// The caller holds ShareUpdateExclusiveLock.
void replace_key(Relation table);

// The table is being truncated, and its samples go with its rows.
void forget_values(Relation table);

} // namespace tde::statistics
