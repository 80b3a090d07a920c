// Principal keys and the life of relation keys.
#pragma once

#include "key_files.hpp"

namespace stand_in {

// Both need key_file_lock().
Principal current_principal();
Key principal_key(const Principal& principal);

Key relation_key(Relation relation);
void create_relation_key(const Locator& locator);
void move_relation_key(Relation relation, const Locator& destination);

// Frees map entries when tables are dropped and when transactions roll back.
void watch_relation_keys();

} // namespace stand_in
