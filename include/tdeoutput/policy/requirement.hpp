// The setting tde_heap.require_encryption. Unlike the server's own settings, a database's value
// also reaches the sessions that are open, which a pooler keeps for hours, and the database's
// copies.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::policy {

void define_requirement();

// In a transaction.
bool is_encryption_required();

// For ALTER DATABASE and CREATE DATABASE.
void spread_requirement(Node* statement, pg::RunCommand run);

// `what` is a whole message.
[[noreturn]] void refuse(const char* what, const char* remedy);

} // namespace tde::policy
