// Online conversion between heap and tde_heap. A conversion outlasts a visit, so the job only
// starts the converter: a worker that stays until its database's queue is done. The server has one
// at most.
#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::conversion {

extern const jobs::Job job;

void define_settings();

} // namespace tde::conversion
