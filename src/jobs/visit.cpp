#include "tdeoutput/jobs/visit.hpp"

extern "C" {
PGDLLEXPORT void tde_heap_visit_main(Datum argument);
}

namespace {

TimestampTz cpu_time()
{
    timespec time{};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * USECS_PER_SEC + time.tv_nsec / 1000;
}

} // namespace

void tde_heap_visit_main(Datum argument)
{
    using namespace tde::jobs;
    auto* visit = static_cast<Visit*>(enter_database(argument));
    if (visit == nullptr)
        return;

    const TimestampTz deadline = GetCurrentTimestamp() + USECS_PER_SEC;
    const TimestampTz cpu_before = cpu_time();
    Progress& total = visit->progress;
    for (const Job* job : all_jobs()) {
        if (job->occasion != visit->occasion)
            continue;
        pgstat_report_activity(STATE_RUNNING, job->activity);
        const Progress progress = job->step(deadline);
        Assert(!IsTransactionState());
        total.pace = std::max(total.pace, progress.pace);
        total.awaited_horizon = std::min(total.awaited_horizon, progress.awaited_horizon);
    }
    visit->cpu_time = cpu_time() - cpu_before;
    visit->is_done = true;
}
