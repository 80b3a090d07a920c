// The key store's two indexes, by id and by owner. They only save time: a store of release 1.0 has
// none until the extension is updated, and whoever cannot have one at once reads the whole store.
// A slot never opens one, since REINDEX may have replaced the file that it would look for.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

void add_to_indexes(Relation store, const KeyRecord& record, ItemPointerData position);

// The live rows, tombstones too, in the current memory context. Nothing if there is no index, if
// its lock is taken, or if it leads to a damaged row.
std::optional<std::span<StoredKey>> look_up(Relation store, KeyId id);
std::optional<std::span<StoredKey>> look_up(Relation store, Storage owner);

} // namespace tde::keys
