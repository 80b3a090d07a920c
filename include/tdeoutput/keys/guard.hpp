// Refuses commands that would empty, move, rename or drop the key store.
#pragma once

namespace tde::keys {

void guard_key_store();

} // namespace tde::keys
