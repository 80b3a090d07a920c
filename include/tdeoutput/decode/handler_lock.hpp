// To open an encrypted table, the server looks up its access method's handler in pg_proc, which it
// need not for a heap. A transaction that has locked that catalog, as VACUUM FULL does, would wait
// at its commit for a synchronous consumer that waits for it. So it waits after releasing its
// locks.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::decode {

void put_off_wait_for_consumers(XactEvent event);
// Call once a transaction has released its locks.
void wait_for_consumers_if_put_off();

} // namespace tde::decode
