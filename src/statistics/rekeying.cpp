#include "tdeoutput/statistics/rekeying.hpp"

#include "tdeoutput/keys/store_jobs.hpp"
#include "tdeoutput/statistics/resealing.hpp"
#include "tdeoutput/statistics/statistics_key.hpp"

namespace tde::statistics {
namespace {

// False if the lock is taken.
bool try_to_replace_key(Oid table)
{
    if (!ConditionalLockRelationOid(table, ShareUpdateExclusiveLock))
        return false;
    if (Relation relation = try_table_open(table, NoLock)) {
        replace_key(relation);
        table_close(relation, NoLock);
    }
    return true;
}

bool awaits_replacement(const KeyRecord& record)
{
    return record.owner().kind == KeyOwner::Kind::statistics &&
           record.status().state == KeyState::superseded;
}

jobs::Pace replace_superseded_keys()
{
    if (const std::optional<jobs::Pace> obstacle = keys::obstacle_to_locking_store())
        return *obstacle;
    Relation store = keys::open_key_store(NoLock);
    const std::span<keys::StoredKey> superseded = keys::read_keys(store, awaits_replacement);
    table_close(store, NoLock);
    jobs::Pace pace = jobs::Pace::finished;
    for (const keys::StoredKey& key : superseded)
        if (!try_to_replace_key(key.record.storage().file_number))
            pace = jobs::Pace::waiting;
    return pace;
}

jobs::Progress take_step(TimestampTz /*deadline*/)
{
    StartTransactionCommand();
    PushActiveSnapshot(GetTransactionSnapshot());
    const jobs::Pace pace = replace_superseded_keys();
    PopActiveSnapshot();
    CommitTransactionCommand();
    return {pace};
}

} // namespace

void rekey(Oid table)
{
    if (has_key(table) && !try_to_replace_key(table))
        supersede_key(table);
}

constexpr jobs::Job rekeying_job{"re-keying statistics", jobs::Occasion::work, take_step};

} // namespace tde::statistics
