// The one place where we overwrite the server's own memory: its pointer to the B-tree's handler.
// An access method of our own would not do, since foreign keys, ON CONFLICT and much else accept
// only the B-tree's OID.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::indexes {

// False, with a warning, if the system forbids it.
bool replace_btree_handler(PGFunction handler);

} // namespace tde::indexes
