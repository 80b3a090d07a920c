// tde_heap.rekey() for statistics. Resealing them takes the lock of ANALYZE, for which it must not
// wait: CREATE INDEX CONCURRENTLY holds that lock, and waits for the caller's snapshot.
#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::statistics {

// At once if the lock is free. Otherwise the key is marked as superseded, and left to the job.
void rekey(Oid table);

extern const jobs::Job rekeying_job;

} // namespace tde::statistics
