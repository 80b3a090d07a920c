// Keeps commands from emptying, moving or renaming the key store, and from dropping it too soon.
#pragma once

namespace tde::keys {

void guard_key_store();

} // namespace tde::keys
