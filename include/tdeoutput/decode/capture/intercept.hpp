// Puts us between WAL and the reorder buffer, for every slot that this process decodes.
#pragma once

namespace tde::decode {

// Call once, after every preloaded library has registered its resource manager.
void intercept_wal_records();

} // namespace tde::decode
