// pg_tde frees a dropped file's key at commit, whatever the slots need. We keep a wrapped copy
// until they have passed.
#pragma once

#include "tdeoutput/horizon/slots.hpp"

namespace tde::workers {

void keep_freed_pg_tde_keys();

// Erases the copies that no slot needs. Returns a number that changes when a slot that holds one
// moves, or another is made; 0 if none is left.
std::uint64_t erase_pg_tde_copies();

bool has_pg_tde_copies(Oid database);

} // namespace tde::workers
