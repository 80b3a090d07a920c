// The writer's side of view tdeoutput.stats.
#pragma once

#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::decode {

using pg::SlotStats;

// Starts from zero if the counters were another slot's.
SlotStats& claim_stats(const ReplicationSlot* slot);

void note_error(SlotStats& stats, int sqlstate, const char* message);
void reset_stats(SlotStats& stats);

} // namespace tde::decode
