// Keeps the history of keys in proportion to the keys in use.
#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::audit {

extern const jobs::Job retention_job;

} // namespace tde::audit
