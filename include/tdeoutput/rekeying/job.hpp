// Online re-keying. All its state is in the key store, so it goes on after a restart or a failover.
#pragma once

#include "tdeoutput/jobs/job.hpp"
#include "tdeoutput/keys/key_store.hpp"

namespace tde::rekeying {

using jobs::Pace;

extern const jobs::Job job;

void define_settings();

// Whoever changes the state of a table's keys holds this lock on the table as an object, which
// conflicts with no query and no DDL.
inline constexpr uint16 rekeying_lock_part = 0xFFFF;

} // namespace tde::rekeying
