// Overwrites the retired keys that no slot needs.
#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::erasure {

extern const jobs::Job job;

} // namespace tde::erasure
