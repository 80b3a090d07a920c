#include "tdeoutput/jobs/job.hpp"

#include "tdeoutput/pg/registry.hpp"

namespace tde::jobs {
namespace {

pg::Registry<const Job*> known_jobs;
pg::Registry<const Chore*> known_chores;

} // namespace

void add(const Job& job)
{
    known_jobs.add(&job);
}

void add(const Chore& chore)
{
    known_chores.add(&chore);
}

std::span<const Job* const> all_jobs() noexcept
{
    return known_jobs.entries();
}

std::span<const Chore* const> all_chores() noexcept
{
    return known_chores.entries();
}

} // namespace tde::jobs
