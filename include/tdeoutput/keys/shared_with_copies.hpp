// CREATE DATABASE copies the keys, and neither database may write under those again. So both get a
// new *prefix*, with which the ids of their later keys begin. A key without it is shared: it goes
// on opening rows, and its table gets another with the next write. No sooner, so that a copy can
// first be given its own principal key.
#pragma once

#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::keys {

void define_key_prefix();

// Gives both databases of a CREATE DATABASE their prefix, and keeps it through RESET ALL.
void part_template_copies(Node* statement, pg::RunCommand run);

// Whether another database may hold the key. The database has a key store.
bool is_shared(KeyId key);

// For a key that is not shared.
KeyId new_key_id(Relation store);

} // namespace tde::keys
