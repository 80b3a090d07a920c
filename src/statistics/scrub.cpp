// tde_heap.scrub_statistics(). It gives both catalogs new files with only their live rows. VACUUM
// FULL would also copy the dead rows that a slot or an old snapshot holds back.

#include "tdeoutput/statistics/scrub.hpp"

#include "tdeoutput/heap/plaintext_files.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/statistics/plain_past.hpp"
#include "tdeoutput/statistics/sealed_rows.hpp"

extern "C" {
#include "catalog/indexing.h"
#include "tcop/utility.h"
#include "utils/tuplestore.h"

TDE_SQL_FUNCTION(tde_heap_scrub_statistics);
}

namespace {

using namespace tde;
using namespace tde::statistics;

// Another transaction that has changed a row and has not ended, or InvalidTransactionId.
TransactionId open_writer_of(Catalog catalog)
{
    SnapshotData dirty{};
    InitDirtySnapshot(dirty);
    Relation relation = table_open(oid_of(catalog), NoLock);
    // Row by row, since the snapshot tells only of the last that it has judged.
    TableScanDesc scan =
        relation->rd_tableam->scan_begin(relation, &dirty, 0, nullptr, nullptr, SO_TYPE_SEQSCAN);
    TransactionId writer = InvalidTransactionId;
    while (!TransactionIdIsValid(writer) && heap_getnext(scan, ForwardScanDirection) != nullptr)
        writer = TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax;
    table_endscan(scan);
    table_close(relation, NoLock);
    return writer;
}

// A catalog's writers give up their lock before they commit, and may need it again.
void lock_catalogs_at_rest()
{
    for (;;) {
        TransactionId writer = InvalidTransactionId;
        for (const Catalog catalog : both_catalogs)
            LockRelationOid(oid_of(catalog), AccessExclusiveLock);
        for (const Catalog catalog : both_catalogs)
            if (!TransactionIdIsValid(writer))
                writer = open_writer_of(catalog);
        if (!TransactionIdIsValid(writer))
            return;
        for (const Catalog catalog : both_catalogs)
            UnlockRelationOid(oid_of(catalog), AccessExclusiveLock);
        XactLockTableWait(writer, nullptr, nullptr, XLTW_None);
    }
}

// A table's rows mostly lie together, so its key is looked up once for each run of them.
class Sealer {
public:
    Row sealed_if_due(Row row)
    {
        if (!has_plain_values(row))
            return row;
        const std::pair source(row.table(), row.is_inherited());
        if (source != source_) {
            source_ = source;
            key_ =
                must_be_sealed(source.first, source.second) ? key_of(source.first) : std::nullopt;
        }
        if (!key_)
            return row;
        // Only its own session has the key of a temporary table.
        if (get_rel_persistence(source.first) == RELPERSISTENCE_TEMP)
            return without_values(row);
        return seal(is_sealed(row) ? open(row).value_or(without_values(row)) : row, *key_);
    }

private:
    static std::optional<KeyId> key_of(Oid table)
    {
        Relation relation = table_open(table, AccessShareLock);
        const KeyId key = key_for(relation);
        table_close(relation, AccessShareLock);
        return key;
    }

    std::pair<Oid, bool> source_{InvalidOid, false};
    std::optional<KeyId> key_;
};

// They are sealed first, so they may spill.
Tuplestorestate* read_live_rows(Catalog catalog, Relation relation, MemoryContext scratch)
{
    Tuplestorestate* rows = tuplestore_begin_heap(false, false, maintenance_work_mem);
    Sealer sealer;
    SysScanDesc scan = systable_beginscan(relation, InvalidOid, false, SnapshotSelf, 0, nullptr);
    while (HeapTuple tuple = systable_getnext(scan)) {
        MemoryContext previous = MemoryContextSwitchTo(scratch);
        if (const Row row{catalog, toast_flatten_tuple(tuple, RelationGetDescr(relation))};
            !is_mark(row))
            tuplestore_puttuple(rows, sealer.sealed_if_due(row).tuple);
        MemoryContextReset(MemoryContextSwitchTo(previous));
    }
    systable_endscan(scan);
    return rows;
}

void replace_file(Oid oid)
{
    Relation relation = table_open(oid, AccessExclusiveLock);
    heap::note_plaintext_file(pg::file_of(relation));
    pg::give_empty_file(relation);
    table_close(relation, NoLock);
    pg::reindex_with_checks(oid);
}

void rewrite(Catalog catalog, MemoryContext scratch)
{
    Relation relation = table_open(oid_of(catalog), NoLock);
    CheckTableNotInUse(relation, "scrub");
    Tuplestorestate* rows = read_live_rows(catalog, relation, scratch);
    replace_file(oid_of(catalog));
    replace_file(relation->rd_rel->reltoastrelid);

    TupleTableSlot* slot =
        MakeSingleTupleTableSlot(RelationGetDescr(relation), &TTSOpsMinimalTuple);
    CatalogIndexState indexes = CatalogOpenIndexes(relation);
    while (tuplestore_gettupleslot(rows, true, false, slot)) {
        CHECK_FOR_INTERRUPTS();
        MemoryContext previous = MemoryContextSwitchTo(scratch);
        CatalogTupleInsertWithInfo(relation, ExecCopySlotHeapTuple(slot), indexes);
        MemoryContextReset(MemoryContextSwitchTo(previous));
    }
    CatalogCloseIndexes(indexes);
    ExecDropSingleTupleTableSlot(slot);
    tuplestore_end(rows);
    table_close(relation, NoLock);
    CacheInvalidateCatalog(oid_of(catalog));
    CommandCounterIncrement();
}

} // namespace

void tde::statistics::scrub()
{
    // Now, since a rotation that holds the store may yet have to plan a query.
    table_close(keys::open_key_store(keys::lock_to_add_keys), NoLock);
    lock_catalogs_at_rest();
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "tde_heap scrub", ALLOCSET_DEFAULT_SIZES);
    for (const Catalog catalog : both_catalogs)
        rewrite(catalog, scratch);
    MemoryContextDelete(scratch);
}

Datum tde_heap_scrub_statistics([[maybe_unused]] PG_FUNCTION_ARGS)
{
    pg::require_preloaded();
    PreventCommandIfReadOnly("tde_heap.scrub_statistics()");
    scrub();
    PG_RETURN_VOID();
}
