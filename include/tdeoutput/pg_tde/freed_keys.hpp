// pg_tde frees a dropped file's key at commit, whatever the slots need. We keep a wrapped copy
// until they have passed.
#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::pg_tde {

// Just before a commit.
void keep_freed_keys();

// Erases the copies that no slot needs.
extern const jobs::Chore copies_chore;

} // namespace tde::pg_tde
