// One process for the server, in no database. It sends a worker wherever there is work, one at a
// time, and empties the trash and watches the standbys itself.
#pragma once

namespace tde::workers {

// While preloading only.
void register_launcher();

void warn_of_lacking_workers();

} // namespace tde::workers
