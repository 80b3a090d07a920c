// One process for the server, in no database. It sends a worker wherever there is work, one at a
// time, and empties the trash itself.
#pragma once

namespace tde::workers {

// While preloading only.
void register_launcher();

} // namespace tde::workers
