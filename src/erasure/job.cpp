#include "tdeoutput/erasure/job.hpp"

#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/keys/store_jobs.hpp"

namespace tde::erasure {
namespace {

jobs::Progress erase_keys(TimestampTz /*deadline*/)
{
    StartTransactionCommand();
    const std::optional<jobs::Pace> obstacle = keys::obstacle_to_locking_store();
    jobs::Progress progress{obstacle.value_or(jobs::Pace::finished)};
    if (!obstacle) {
        Relation store = keys::open_key_store(NoLock);
        progress.awaited_horizon = keys::erase_retired_keys(store);
        table_close(store, NoLock);
    }
    CommitTransactionCommand();
    return progress;
}

} // namespace

constexpr jobs::Job job{"erasing retired keys", jobs::Occasion::work, erase_keys};

} // namespace tde::erasure
