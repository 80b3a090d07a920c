#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::keys {

// Logs a warning if the provider cannot give the key that the database needs.
extern const jobs::Job principal_key_check;

// For a job, within its transaction. Nothing if it now holds lock_to_add_keys on the store.
// Otherwise the job's pace: there is no store, or a rotation is under way.
std::optional<jobs::Pace> obstacle_to_locking_store();

} // namespace tde::keys
