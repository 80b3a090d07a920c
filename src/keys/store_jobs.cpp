#include "tdeoutput/keys/store_jobs.hpp"

#include "tdeoutput/keys/principal_key.hpp"

namespace tde::keys {
namespace {

jobs::Progress check_principal_key(TimestampTz /*deadline*/)
{
    StartTransactionCommand();
    const bool has_store = OidIsValid(key_store_oid());
    if (has_store)
        warn_of_missing_principal_key();
    CommitTransactionCommand();
    return {has_store ? jobs::Pace::finished : jobs::Pace::absent};
}

} // namespace

constexpr jobs::Job principal_key_check{"checking the principal key", jobs::Occasion::start,
                                        check_principal_key};

std::optional<jobs::Pace> obstacle_to_locking_store()
{
    const Oid store = key_store_oid();
    if (!OidIsValid(store))
        return jobs::Pace::absent;
    if (!ConditionalLockRelationOid(store, lock_to_add_keys))
        return jobs::Pace::waiting;
    return std::nullopt;
}

} // namespace tde::keys
