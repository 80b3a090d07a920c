// Gives each file of a tde_heap table its key.
#pragma once

#include "tdeoutput/keys/key_cache.hpp"

namespace tde::keys {

// For a new, empty file of the table.
void create_key(Relation table, const pg::FileId& file);

// The table's rows were copied as they are to `file`.
void move_key(Relation table, const pg::FileId& file);

// The key for rows and TOAST values that are written now.
KeyId current_key(Relation table);

} // namespace tde::keys
