// Questions about all the indexes of an encrypted table.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::indexes {

// False, with a warning, if a sealed index cannot be opened now.
bool can_vacuum_indexes(Relation table);

// Raises an error if the server's own code would be let loose on a sealed index.
void require_protected_indexes(Relation table);

} // namespace tde::indexes
