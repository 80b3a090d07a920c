// A dump has no keys, but it has its database's settings. So the name of each database's principal
// key is kept as its own value of tde_heap.initial_principal_key, for a restore to take up.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::keys {

// In the database's encoding. Null stands for none.
const char* dumped_name_of(Oid database);
void set_dumped_name_of(Oid database, const char* name);
void set_dumped_name(const char* name);

// CREATE DATABASE copies the keys, and no settings.
void name_key_of_template_copy(Node* statement, pg::RunCommand run);

// The name that the dump brought, if the provider has that key. Otherwise the session's setting.
const char* choose_initial_name();

} // namespace tde::keys
