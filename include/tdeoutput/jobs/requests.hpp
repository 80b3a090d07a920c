// How a session asks the launcher for a worker in its database. A request is only a hint: the
// worker finds its work in the database, and every database gets one after a restart.
#pragma once

#include <cstdint>

namespace tde::pg {

void request_worker();

enum class Outcome : std::uint8_t { rollback, any };
// For work that the current transaction leaves if it ends that way.
void request_worker_after(Outcome outcome);

// For work that is in no database.
void wake_launcher();

// True on a primary whose max_worker_processes leaves no room for the launcher, or for its worker.
bool lacks_workers();

} // namespace tde::pg
