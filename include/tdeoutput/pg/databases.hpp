#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

struct DatabaseEntry {
    Oid oid;
    NameData name;
};

// Without those that are half dropped. In the current memory context.
std::span<DatabaseEntry> list_databases();

} // namespace tde::pg
