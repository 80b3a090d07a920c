// Keeps default_table_access_method from encrypting an extension's own tables, and from falling
// back to heap where tde_heap was asked for.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::heap {

void accept_missing_default_method();
void keep_extension_tables_plain(Node* statement, pg::RunCommand run);

void run_with_default_method(const char* method, pg::RunCommand run);

} // namespace tde::heap
