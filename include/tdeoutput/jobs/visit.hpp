// A worker's stay in a database, in which each job of the occasion takes a step.
#pragma once

#include "tdeoutput/jobs/job.hpp"
#include "tdeoutput/jobs/worker.hpp"

namespace tde::jobs {

struct Visit : WorkerMessage {
    Occasion occasion;
    Progress progress;        // the most urgent of all jobs
    TimestampTz cpu_time = 0; // that the jobs took
};

inline std::optional<Worker> start_visit(const Visit& visit)
{
    return Worker::start("tde_heap_visit_main", visit);
}

} // namespace tde::jobs
