// DROP TABLESPACE empties its trash first, and the end of a prepared transaction asks for a worker.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::erasure {

void prepare_command(Node* statement, pg::RunCommand run);

} // namespace tde::erasure
