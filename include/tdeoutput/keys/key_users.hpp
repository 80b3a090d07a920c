// Which databases need a principal key. A session sees only its own, so a worker asks in the
// others.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::keys {

enum class Answer : std::uint8_t { needed, not_needed, no_worker, failed };

// About a key of the provider for new keys. An empty name stands for any key.
Answer ask_whether_needed(Oid database, const char* name);
// The same, but a database that still gets its key of that name from elsewhere does not count.
Answer ask_whether_lost(Oid database, const char* name);
// As the first, but a database also counts if the provider has its key under that name too.
Answer ask_whether_in_use(Oid database, const char* name);

// In UTF-8, the name of the one that it uses. Null if there is none, or if it cannot be asked.
const char* ask_for_needed_name(Oid database);

} // namespace tde::keys
