#include "tdeoutput/audit/retention.hpp"

#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/own_relations.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "utils/timestamp.h"
}

namespace tde::audit {
namespace {

using jobs::Pace;
using keys::HistoryColumn;

// Rows go in batches, so that most visits write nothing.
constexpr std::size_t tolerated_events = keys::retained_events + keys::retained_events / 10;
constexpr std::size_t least_row_size = 64;

struct Row {
    TimestampTz time;
    ItemPointerData position;
};

// Sorted.
std::span<KeyId> keys_in_use()
{
    const std::span<keys::StoredKey> stored = keys::read_unerased_keys();
    auto* ids = pg::allocate<KeyId>(stored.size());
    std::size_t count = 0;
    for (const keys::StoredKey& key : stored)
        if (key.record.status().state != KeyState::retired)
            ids[count++] = key.record.id();
    std::sort(ids, ids + count);
    return {ids, count};
}

// The events of relation keys that are no longer in use.
std::span<Row> expendable_rows(Relation history)
{
    // The snapshot is older, so it shows no key that this list misses for being new.
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    const std::span<KeyId> in_use = keys_in_use();
    StringInfoData found;
    initStringInfo(&found);
    SysScanDesc scan = systable_beginscan(history, InvalidOid, false, snapshot, 0, nullptr);
    while (HeapTuple tuple = systable_getnext(scan)) {
        CHECK_FOR_INTERRUPTS();
        bool is_null = false;
        const auto column = [&](HistoryColumn which) {
            return heap_getattr(tuple, static_cast<int>(which), RelationGetDescr(history),
                                &is_null);
        };
        const Row row{DatumGetTimestampTz(column(HistoryColumn::time)), tuple->t_self};
        const Datum id = column(HistoryColumn::key_id);
        if (is_null)
            continue;
        char* digits = TextDatumGetCString(id);
        if (!std::ranges::binary_search(in_use, strtoull(digits, nullptr, 16)))
            appendBinaryStringInfo(&found, reinterpret_cast<const char*>(&row), sizeof row);
        pfree(digits);
    }
    systable_endscan(scan);
    UnregisterSnapshot(snapshot);
    return {reinterpret_cast<Row*>(found.data), found.len / sizeof(Row)};
}

// False if there was too little to delete.
bool delete_oldest(Relation history)
{
    if (std::size_t{RelationGetNumberOfBlocks(history)} * BLCKSZ <
        tolerated_events * least_row_size)
        return false;
    const std::span<Row> rows = expendable_rows(history);
    if (rows.size() <= tolerated_events)
        return false;
    std::ranges::sort(rows, std::greater{}, &Row::time);
    for (const Row& row : rows.subspan(keys::retained_events)) {
        CHECK_FOR_INTERRUPTS();
        keys::delete_unseen(history, row.position);
    }
    return true;
}

// In a transaction of its own. False if there is no history, or a lock is taken. The store's keeps
// a rotation from hiding a key that is in use.
template <typename Body>
bool with_history(const Body& body)
{
    StartTransactionCommand();
    const Oid oid = keys::history_oid();
    const bool is_free =
        OidIsValid(oid) &&
        ConditionalLockRelationOid(keys::key_store_oid(), keys::lock_to_add_keys) &&
        ConditionalLockRelationOid(oid, ShareUpdateExclusiveLock);
    Relation history = is_free ? try_table_open(oid, NoLock) : nullptr;
    if (history != nullptr) {
        PushActiveSnapshot(GetTransactionSnapshot());
        body(history);
        PopActiveSnapshot();
        table_close(history, NoLock);
    }
    CommitTransactionCommand();
    return history != nullptr;
}

// Whatever adds rows that can go also brings another visit, so it never asks for one.
jobs::Progress trim_history(TimestampTz /*deadline*/)
{
    bool has_deleted = false;
    with_history([&](Relation history) { has_deleted = delete_oldest(history); });
    if (has_deleted)
        with_history(keys::vacuum_own_relation);
    return {Pace::absent};
}

} // namespace

constexpr jobs::Job retention_job{"trimming the history of keys", jobs::Occasion::work,
                                  trim_history};

} // namespace tde::audit
