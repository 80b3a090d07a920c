// One process for the server, in no database. It sends a worker wherever there is work, one at a
// time, and gives each chore its turn.
#pragma once

namespace tde::jobs {

// While preloading only.
void register_launcher();

void warn_of_lacking_workers();

} // namespace tde::jobs
