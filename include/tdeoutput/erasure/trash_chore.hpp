// Overwrites the files in the trash, no faster than tde_heap.erasure_rate unless they pile up.
#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::erasure {

extern const jobs::Chore trash_chore;

void define_settings();

// In the postmaster, also after a crash that it has survived.
void hold_files_that_recovery_resets();

} // namespace tde::erasure
