#include "tdeoutput/erasure/job.hpp"

#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/keys/store_jobs.hpp"
#include "tdeoutput/keys/store_upkeep.hpp"

namespace tde::erasure {
namespace {

jobs::Progress erase_keys(TimestampTz deadline)
{
    StartTransactionCommand();
    if (const std::optional<jobs::Pace> obstacle = keys::obstacle_to_locking_store()) {
        CommitTransactionCommand();
        return {*obstacle};
    }
    Relation store = keys::open_key_store(NoLock);
    const keys::Erasure erasure = keys::erase_retired_keys(store);
    table_close(store, NoLock);
    CommitTransactionCommand();
    return {keys::keep_store_small(erasure.count, deadline), erasure.awaited_horizon};
}

} // namespace

constexpr jobs::Job job{"erasing retired keys", jobs::Occasion::work, erase_keys};

} // namespace tde::erasure
