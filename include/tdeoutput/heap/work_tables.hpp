// A concurrent REFRESH and pg_repack copy a table's rows into tables of the default access method,
// and pg_repack then swaps one of those in. For an encrypted table, they must be encrypted too.
#pragma once

namespace tde::heap {

void encrypt_work_tables();

} // namespace tde::heap
