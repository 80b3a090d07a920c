// The database's principal key. Names are in the database's encoding.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

inline bool is_principal(const StoredKey& key)
{
    return key.record.is_principal();
}

// Databases with different encodings share a provider.
std::string_view in_utf8(const char* name);

// Until the transaction ends, no database can take up this key. False if an open or prepared
// transaction has done so.
bool try_reserve_principal_key(const char* name);

// Raises an error if a new key must not get that name.
using NameCheck = void (*)(const char* name);

// Makes the key in the provider, unless it is there. Returns true if it made it.
bool create_principal_key(const char* name, NameCheck check_new_name);

// Throws Cause::key_missing unless the provider for new keys can wrap under it. Core code.
void try_out_principal_key(std::string_view utf8_name);

// Also rewraps every relation key.
void set_principal_key(const char* name, NameCheck check_new_name);

// Logs a warning if the provider cannot give the key that this database needs.
void warn_of_missing_principal_key();

// For a database without one: takes tde_heap.initial_principal_key, or raises an error.
KeyRecord adopt_initial_principal_key(Relation store);

} // namespace tde::keys
