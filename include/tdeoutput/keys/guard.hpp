// Keeps commands from emptying, moving or renaming the key store, and from dropping it too soon.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::keys {

bool refreshes_store(const Node* statement);

void guard_key_store(Node* statement, pg::RunCommand run);
// Before any relation is dropped.
void guard_key_store_drop(Oid relation);

} // namespace tde::keys
