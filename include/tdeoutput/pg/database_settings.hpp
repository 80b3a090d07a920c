// What ALTER DATABASE ... SET stores, as it is now. The server reads it only when a session begins.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// Null if the database has no value of its own.
const char* database_setting(Oid database, const char* name);

// With a superuser's rights. Null removes it.
void set_database_setting(Oid database, const char* name, const char* value);

struct DatabaseCopy {
    Oid original;
    Oid copy;
};

// For a command that has just run.
DatabaseCopy copy_made_by(const CreatedbStmt& command);

} // namespace tde::pg
