#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::conversion {

// Jobs refresh whatever pg_matviews lists, and the queue and the copies are always up to date.
void skip_refresh(Node* statement, pg::RunCommand run);

} // namespace tde::conversion
