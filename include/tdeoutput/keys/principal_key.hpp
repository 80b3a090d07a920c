// The database's principal key. Names are in the database's encoding.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

// Makes the key in the provider, unless it is there. Returns true if it made it.
bool create_principal_key(const char* name);

// Also rewraps every relation key.
void set_principal_key(const char* name);

// For a database without one: takes tde_heap.initial_principal_key, or raises an error.
KeyRecord adopt_initial_principal_key(Relation store);

} // namespace tde::keys
