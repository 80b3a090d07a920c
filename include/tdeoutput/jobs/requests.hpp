// How a session asks the launcher for a worker in its database. A request is only a hint: the
// worker finds its work in the database, and every database gets one after a restart.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::jobs {

void request_worker();

enum class Outcome : std::uint8_t { rollback, any };
// For work that the current transaction leaves if it ends that way.
void request_worker_after(Outcome outcome);
void send_requests(XactEvent event);
void note_rolled_back_savepoint();

// For work that is in no database.
void wake_launcher();

// True on a primary whose max_worker_processes leaves no room for the launcher, or for its worker.
bool lacks_workers();

} // namespace tde::jobs
