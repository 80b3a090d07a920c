// A concurrent REFRESH and pg_repack copy a table's rows into tables of the default access method,
// and pg_repack then swaps one of those in. They must have the table's own: otherwise an encrypted
// table would leak, and a plain one would get a file that it cannot read.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::heap {

void guard_work_tables(Node* statement, pg::RunCommand run);

} // namespace tde::heap
