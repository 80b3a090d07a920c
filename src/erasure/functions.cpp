// tde_heap.wait_for_erasure().

#include "tdeoutput/horizon/own_horizon.hpp"
#include "tdeoutput/jobs/job.hpp"
#include "tdeoutput/jobs/launcher.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/nap.hpp"
#include "tdeoutput/pg/preload.hpp"

extern "C" {
#include "utils/timestamp.h"

TDE_SQL_FUNCTION(tde_heap_wait_for_erasure);
}

namespace {

using namespace tde;

bool has_retired_keys()
{
    const auto inventory = keys::Inventory::take(GetLatestSnapshot());
    return std::ranges::any_of(inventory.keys(), [&](const keys::StoredKey& key) {
        return !OidIsValid(inventory.table_of(key.record));
    });
}

bool has_files_to_erase()
{
    return std::ranges::any_of(jobs::all_chores(), [](const jobs::Chore* chore) {
        return chore->has_yet_to_erase != nullptr && chore->has_yet_to_erase(MyDatabaseId);
    });
}

// A rotation or a rollback leaves wrapped keys in dead rows, which no listing shows.
void scrub_dead_rows()
{
    if (RecoveryInProgress())
        return;
    Relation store = keys::open_key_store(AccessShareLock);
    keys::scrub_store(store, {});
    table_close(store, AccessShareLock);
}

} // namespace

Datum tde_heap_wait_for_erasure(PG_FUNCTION_ARGS)
{
    constexpr long poll_ms = 100;
    pg::require_preloaded();
    const TimestampTz deadline = DatumGetTimestampTz(DirectFunctionCall2(
        timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTimestamp()), PG_GETARG_DATUM(0)));
    if (!pg::files_dropped_by(pg::Ending::commit).empty()) {
        // An error would undo the DROP.
        ereport(WARNING, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
                errmsg("what this transaction has dropped is not erased before it commits"),
                errhint("Call tde_heap.wait_for_erasure() in a later transaction."));
        PG_RETURN_BOOL(false);
    }
    jobs::request_worker();
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "tde_heap wait", ALLOCSET_DEFAULT_SIZES);
    for (;;) {
        MemoryContext previous = MemoryContextSwitchTo(memory);
        const bool is_erased =
            !horizon::sparing_catalogs(has_retired_keys) && !has_files_to_erase();
        MemoryContextReset(MemoryContextSwitchTo(previous));
        if (is_erased) {
            scrub_dead_rows();
            PG_RETURN_BOOL(true);
        }
        if (GetCurrentTimestamp() >= deadline) {
            if (jobs::lacks_workers())
                jobs::warn_of_lacking_workers();
            PG_RETURN_BOOL(false);
        }
        pg::nap(poll_ms);
    }
}
