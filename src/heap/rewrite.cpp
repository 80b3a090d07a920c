// VACUUM FULL and CLUSTER: every surviving row version is sealed anew, under the new file's key.

#include "tdeoutput/heap/shadow.hpp"
#include "tdeoutput/heap/toast.hpp"
#include "tdeoutput/heap/unsealed_rows.hpp"
#include "tdeoutput/indexes/row_sort.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "access/rewriteheap.h"
#include "commands/progress.h"
}

namespace tde::heap {
namespace {

struct Counts {
    double* kept;
    double* removed;
    double* recently_dead;
};

class Rewrite {
public:
    Rewrite(Relation old_table, Relation new_table, RewriteState state, TransactionId oldest_xmin,
            Counts counts)
        : old_table_(old_table), new_table_(new_table), state_(state), oldest_xmin_(oldest_xmin),
          counts_(counts), slot_(table_slot_create(old_table, nullptr)),
          row_memory_(AllocSetContextCreate(CurrentMemoryContext, "tde_heap rewrite",
                                            ALLOCSET_DEFAULT_SIZES))
    {
    }

    void copy_in_index_order(Relation index)
    {
        pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE,
                                     PROGRESS_CLUSTER_PHASE_INDEX_SCAN_HEAP);
        pgstat_progress_update_param(PROGRESS_CLUSTER_INDEX_RELID, RelationGetRelid(index));
        IndexScanDesc scan = pg::begin_full_index_scan(old_table_, index);
        index_rescan(scan, nullptr, 0, nullptr, 0);
        while (index_getnext_slot(scan, ForwardScanDirection, slot_))
            if (HeapTuple row = row_if_surviving())
                write(row);
        index_endscan(scan);
    }

    // Without `sort`, rows keep their order.
    void copy_by_scan(indexes::RowSort* sort)
    {
        pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_SEQ_SCAN_HEAP);
        pgstat_progress_update_param(PROGRESS_CLUSTER_TOTAL_HEAP_BLKS,
                                     RelationGetNumberOfBlocks(old_table_));
        TableScanDesc scan =
            table_beginscan_strat(old_table_, SnapshotAny, 0, nullptr, true, false);
        while (table_scan_getnextslot(scan, ForwardScanDirection, slot_)) {
            pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_BLKS_SCANNED,
                                         ItemPointerGetBlockNumber(&slot_->tts_tid) + 1);
            if (HeapTuple row = row_if_surviving(); row != nullptr && sort != nullptr)
                sort->put(row);
            else if (row != nullptr)
                write(row);
        }
        table_endscan(scan);
        if (sort == nullptr)
            return;

        pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_SORT_TUPLES);
        sort->end_input();
        pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_WRITE_NEW_HEAP);
        while (HeapTuple row = sort->next_row())
            write(row);
    }

    void finish()
    {
        end_heap_rewrite(state_);
        ExecDropSingleTupleTableSlot(slot_);
        MemoryContextDelete(row_memory_);
    }

private:
    // The slot's row, or null if no snapshot can see it.
    HeapTuple row_if_surviving()
    {
        CHECK_FOR_INTERRUPTS();
        HeapTuple row = ExecFetchSlotHeapTuple(slot_, false, nullptr);
        LockedRow stored(old_table_, slot_->tts_tid);
        const HTSV_Result state =
            HeapTupleSatisfiesVacuum(&stored.tuple, oldest_xmin_, stored.buffer);
        sealed::copy_transaction_fields(stored.tuple, *row); // with the hint bits just set
        const bool is_sealed = !is_unsealed(stored.tuple);
        stored.release();

        if (state == HEAPTUPLE_DEAD) {
            // Its death can prove that of an earlier version, which was waiting for it.
            const bool frees_another = rewrite_heap_dead_tuple(state_, row);
            *counts_.removed += frees_another ? 2 : 1;
            *counts_.recently_dead -= frees_another ? 1 : 0;
            return nullptr;
        }
        if (state == HEAPTUPLE_RECENTLY_DEAD || state == HEAPTUPLE_DELETE_IN_PROGRESS)
            *counts_.recently_dead += 1;
        *counts_.kept += 1;
        pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED,
                                     static_cast<int64>(*counts_.kept));
        return is_sealed ? row : recover_row(old_table_, row, state, row_memory_);
    }

    // The row is formed anew, because the rewrite discards defaults that old rows do not store.
    void write(HeapTuple old_row)
    {
        CHECK_FOR_INTERRUPTS();
        MemoryContext previous = MemoryContextSwitchTo(row_memory_);
        const pg::RowValues values = pg::split_row(old_row, RelationGetDescr(old_table_));
        TupleDesc descriptor = RelationGetDescr(new_table_);
        for (int i = 0; i < descriptor->natts; ++i)
            values.nulls[i] |= TupleDescAttr(descriptor, i)->attisdropped;
        HeapTuple row =
            toast_row(new_table_, heap_form_tuple(descriptor, values.values, values.nulls), nullptr,
                      HEAP_INSERT_SKIP_FSM | HEAP_INSERT_NO_LOGICAL);
        rewrite_heap_tuple(state_, old_row,
                           sealed::seal_row(old_table_, keys::current_key(new_table_), row));
        MemoryContextSwitchTo(previous);
        MemoryContextReset(row_memory_);
        pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_WRITTEN, ++written_);
    }

    Relation old_table_;
    Relation new_table_;
    RewriteState state_;
    TransactionId oldest_xmin_;
    Counts counts_;
    TupleTableSlot* slot_;
    MemoryContext row_memory_;
    int64 written_ = 0;
};

void copy_for_cluster(Relation old_table, Relation new_table, Relation index, bool use_sort,
                      TransactionId oldest_xmin, TransactionId* freeze_xid,
                      MultiXactId* freeze_multi, double* kept, double* removed,
                      double* recently_dead)
{
    if (is_toast(old_table)) {
        plain_heap().relation_copy_for_cluster(old_table, new_table, index, use_sort, oldest_xmin,
                                               freeze_xid, freeze_multi, kept, removed,
                                               recently_dead);
        return;
    }

    auto* shadow = pg::allocate<Shadow>();
    Relation target = shadow->cast(new_table);
    PG_TRY();
    {
        Rewrite rewrite(
            old_table, new_table,
            begin_heap_rewrite(old_table, target, oldest_xmin, *freeze_xid, *freeze_multi),
            oldest_xmin, {kept, removed, recently_dead});
        if (use_sort) {
            indexes::RowSort sort(old_table, index);
            rewrite.copy_by_scan(&sort);
        } else if (index != nullptr) {
            rewrite.copy_in_index_order(index);
        } else {
            rewrite.copy_by_scan(nullptr);
        }
        rewrite.finish();
    }
    PG_FINALLY();
    {
        shadow->dismiss();
    }
    PG_END_TRY();
}

} // namespace

void add_rewriting(TableAmRoutine& routine)
{
    routine.relation_copy_for_cluster = copy_for_cluster;
}

} // namespace tde::heap
