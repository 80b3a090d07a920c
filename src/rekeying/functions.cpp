// tde_heap.rekey(), cancel_rekey() and what is behind rekey_progress.

#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/pg/own_table.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/pg/result_set.hpp"
#include "tdeoutput/rekeying/errors.hpp"
#include "tdeoutput/rekeying/job.hpp"
#include "tdeoutput/statistics/rekeying.hpp"

extern "C" {
#include "catalog/pg_inherits.h"
#include "tcop/utility.h"

TDE_SQL_FUNCTION(tde_heap_rekey);
TDE_SQL_FUNCTION(tde_heap_cancel_rekey);
TDE_SQL_FUNCTION(tde_heap_rekeyings);
}

namespace {

using namespace tde;
using keys::StoredKey;

bool has_stored_keys(Relation table)
{
    return keys::is_tde_heap_table(*table->rd_rel) && !RelationUsesLocalBuffers(table);
}

// The table with all its partitions or children, as locked OIDs.
const List* lock_members(Oid root, const char* function)
{
    pg::require_preloaded();
    PreventCommandIfReadOnly(function);
    table_close(pg::open_own_table(root, AccessShareLock), NoLock);
    return find_all_inheritors(root, AccessShareLock, nullptr);
}

// Calls `use(store, table, its keys and the principal record)` for each encrypted member.
template <typename Use>
void for_each_table(const List* members, const Use& use)
{
    bool has_any = false;
    for (int i = 0; i < list_length(members); ++i) {
        Relation table = table_open(list_nth_oid(members, i), NoLock);
        if (has_stored_keys(table)) {
            has_any = true;
            LockDatabaseObject(RelationRelationId, RelationGetRelid(table),
                               rekeying::rekeying_lock_part, ExclusiveLock);
            Relation store = keys::open_key_store(keys::lock_to_add_keys);
            CommandCounterIncrement(); // rows of an earlier call in this command must be deletable
            use(store, table,
                keys::read_principal_and_keys_of(store, keys::storage_of(pg::file_of(table))));
            table_close(store, NoLock);
        }
        table_close(table, NoLock);
    }
    if (!has_any)
        ereport(
            ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("\"%s\" has no stored tde_heap key", get_rel_name(linitial_oid(members))),
            errdetail(
                "Only tde_heap tables and materialized views that are not temporary have one."));
    jobs::request_worker_after(jobs::Outcome::any);
}

KeyState state_of(const StoredKey& key)
{
    return key.record.status().state;
}

bool cancel(Relation store, std::span<StoredKey> table_keys)
{
    const bool has_begun = std::ranges::any_of(
        table_keys, [](const StoredKey& key) { return key.record.status().is_being_introduced(); });
    bool has_cancelled = false;
    for (StoredKey& key : table_keys) {
        KeyStatus status = key.record.status();
        if (has_begun && !key.record.is_principal())
            status = status_after(status, KeyEvent::new_key_takes_writes);
        status = status_after(status, KeyEvent::rekeying_is_cancelled);
        if (status == key.record.status())
            continue;
        key.record.set_status(status);
        keys::replace_key(store, key.position, key.record);
        has_cancelled = true;
    }
    return has_cancelled;
}

const char* phase_of(KeyStatus status)
{
    if (status.state != KeyState::resealing)
        return status.state == KeyState::queued ? "queued" : "waiting for writers";
    if (status.table_blocks_done < status.table_blocks)
        return "re-encrypting table";
    return status.toast_blocks_done < status.toast_blocks ? "re-encrypting TOAST"
                                                          : "re-encrypting indexes";
}

} // namespace

Datum tde_heap_rekey(PG_FUNCTION_ARGS)
{
    const List* members = lock_members(PG_GETARG_OID(0), "tde_heap.rekey()");
    for_each_table(members, [](Relation store, Relation table, std::span<StoredKey> known) {
        if (std::ranges::find(known, KeyState::queued, state_of) == known.end())
            keys::add_key(store, known, table, keys::storage_of(pg::file_of(table)),
                          KeyState::queued);
    });
    for (int i = 0; i < list_length(members); ++i)
        statistics::rekey(list_nth_oid(members, i));
    ForceSyncCommit();
    PG_RETURN_VOID();
}

Datum tde_heap_cancel_rekey(PG_FUNCTION_ARGS)
{
    bool has_cancelled = false;
    for_each_table(lock_members(PG_GETARG_OID(0), "tde_heap.cancel_rekey()"),
                   [&](Relation store, Relation, std::span<StoredKey> known) {
                       has_cancelled |= cancel(store, known);
                   });
    PG_RETURN_BOOL(has_cancelled);
}

Datum tde_heap_rekeyings(PG_FUNCTION_ARGS)
{
    const pg::ResultSet result(fcinfo);
    const auto inventory = keys::Inventory::take(GetActiveSnapshot());
    for (const StoredKey& key : inventory.keys()) {
        const KeyStatus status = key.record.status();
        const Oid table = inventory.table_of(key.record);
        if (!OidIsValid(table) ||
            (status.state != KeyState::queued && !status.is_being_introduced()))
            continue;
        const int64 total = int64{status.table_blocks} + status.toast_blocks;
        result.add({ObjectIdGetDatum(table), pg::text_or_null(phase_of(status)),
                    Int64GetDatum(int64{status.table_blocks_done} + status.toast_blocks_done),
                    status.state == KeyState::resealing ? std::optional(Int64GetDatum(total))
                                                        : std::nullopt,
                    pg::text_or_null(rekeying::last_error_of(key.record.id()))});
    }
    PG_RETURN_VOID();
}
