// Keeps the key store's size in proportion to its keys, whether or not autovacuum runs. Dead rows
// are vacuumed. If the store is then mostly empty, its last rows move to the front, and a later
// step cuts the file and rebuilds the indexes.
#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::keys {

// Runs transactions of its own, and waits for no lock. `turnover` is the number of keys that were
// just erased: as many may soon be made again, so their room is not given up yet.
jobs::Pace keep_store_small(std::size_t turnover, TimestampTz deadline);

} // namespace tde::keys
