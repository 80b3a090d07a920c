// The access method of a table whose statement names none. It is that of the encrypted tables that
// the new one joins, is modelled on or is filled from, and tde_heap wherever encryption is
// required.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::policy {

// Whether one of the tables has been asked to be encrypted. A higher layer knows.
inline bool (*any_awaits_encryption)(const List* tables) = nullptr;

// The command itself, or a copy that names the method.
PlannedStmt* with_chosen_method(PlannedStmt* command);

// For the versions in which a partitioned table cannot take its model's method.
void mark_parent_like_encrypted_table(Node* statement, pg::RunCommand run);

} // namespace tde::policy
