// Index builds. heap decides which row versions to index, and under which root of a HOT chain. We
// have it "index" each row's ctid, and compute the real entry from the decrypted row.

#include "tdeoutput/heap/common.hpp"
#include "tdeoutput/heap/plaintext_files.hpp"
#include "tdeoutput/indexes/amcheck.hpp"
#include "tdeoutput/indexes/build.hpp"
#include "tdeoutput/indexes/plain_indexes.hpp"

extern "C" {
#include "access/amapi.h"
#include "catalog/index.h"
#include "executor/executor.h"
}

namespace tde::heap {
namespace {

struct Build {
    Build(Relation table, Relation index, IndexInfo* info)
        : by_position(*info), table(table), our_routine(table->rd_tableam), index(index),
          info(info), executor(CreateExecutorState()),
          slot(MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple)),
          predicate(ExecPrepareQual(info->ii_Predicate, executor))
    {
        GetPerTupleExprContext(executor)->ecxt_scantuple = slot;
        by_position.ii_NumIndexAttrs = 1;
        by_position.ii_NumIndexKeyAttrs = 1;
        by_position.ii_IndexAttrNumbers[0] = SelfItemPointerAttributeNumber;
        by_position.ii_Expressions = NIL;
        by_position.ii_Predicate = NIL;
    }

    IndexInfo by_position; // first, so that a pointer to it leads back here
    Relation table;
    const TableAmRoutine* our_routine;
    Relation index;
    IndexInfo* info;
    EState* executor;
    TupleTableSlot* slot;
    ExprState* predicate;
    indexes::RowRecipient recipient{};
};

// heap's loop insists that the table is a heap table. Starting a scan can rebuild the table's cache
// entry, which would undo that disguise, so it is put on afterwards.
const TableAmRoutine* heap_once_scanning()
{
    static const TableAmRoutine routine = [] {
        TableAmRoutine copy = plain_heap();
        copy.scan_begin = [](Relation table, auto... arguments) {
            TableScanDesc scan = heap_beginscan(table, arguments...);
            table->rd_tableam = &plain_heap();
            return scan;
        };
        return copy;
    }();
    return &routine;
}

template <typename Loop>
void run_heap_loop(Build& build, const TableAmRoutine* routine, const Loop& loop)
{
    build.table->rd_tableam = routine;
    PG_TRY();
    {
        loop();
    }
    PG_FINALLY();
    {
        build.table->rd_tableam = build.our_routine;
    }
    PG_END_TRY();

    build.info->ii_BrokenHotChain = build.by_position.ii_BrokenHotChain;
    build.info->ii_ExpressionsState = NIL; // it lives in the executor's memory
    ExecDropSingleTupleTableSlot(build.slot);
    FreeExecutorState(build.executor);
}

// Calls `add(values, nulls)` unless the index's predicate excludes the row.
template <typename Add>
void index_row(Build& build, Datum position, const Add& add)
{
    build.table->rd_tableam = build.our_routine; // expressions may read the table
    ExprContext* context = GetPerTupleExprContext(build.executor);
    ExecClearTuple(build.slot);
    ResetExprContext(context);
    MemoryContext previous = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
    HeapTuple row =
        read_row(build.table, *reinterpret_cast<ItemPointer>(DatumGetPointer(position)));
    MemoryContextSwitchTo(previous);
    ExecStoreHeapTuple(row, build.slot, false);

    if (ExecQual(build.predicate, context)) {
        std::array<Datum, INDEX_MAX_KEYS> values;
        std::array<bool, INDEX_MAX_KEYS> nulls;
        FormIndexDatum(build.info, build.slot, build.executor, values.data(), nulls.data());
        add(values.data(), nulls.data());
    }
    build.table->rd_tableam = &plain_heap();
}

void on_row_to_build(Relation index, ItemPointer root, Datum* position, bool* /*nulls*/,
                     bool is_alive, void* state)
{
    Build& build = *static_cast<Build*>(state);
    index_row(build, *position, [&](Datum* values, bool* nulls) {
        build.recipient.callback(index, root, values, nulls, is_alive, build.recipient.state);
    });
}

indexes::RowRecipient recipient_for(Relation table, Relation index, indexes::RowRecipient asker)
{
    if (const auto sealing = indexes::sealing_for_check(table, index, asker))
        return *sealing;
    if (!indexes::is_sealing_callback(asker.callback) && !is_toast(table)) {
        indexes::refuse_plain_btree_build(index);
        note_plaintext_file(pg::file_of(index));
    }
    return asker;
}

double build_range(Relation table, Relation index, IndexInfo* info, bool allow_sync,
                   bool any_visible, bool reports_progress, BlockNumber start, BlockNumber count,
                   IndexBuildCallback callback, void* callback_state, TableScanDesc scan)
{
    const indexes::RowRecipient recipient = recipient_for(table, index, {callback, callback_state});
    Build build(table, index, info);
    build.recipient = recipient;
    double rows = 0;
    run_heap_loop(build, scan != nullptr ? &plain_heap() : heap_once_scanning(), [&] {
        rows = plain_heap().index_build_range_scan(table, index, &build.by_position, allow_sync,
                                                   any_visible, reports_progress, start, count,
                                                   on_row_to_build, &build, scan);
    });
    return rows;
}

bool on_missing_entry(Relation /*index*/, Datum* position, bool* /*nulls*/, ItemPointer root,
                      Relation table, IndexUniqueCheck check, bool is_unchanged, IndexInfo* info)
{
    Build& build = *reinterpret_cast<Build*>(info);
    index_row(build, *position, [&](Datum* values, bool* nulls) {
        index_insert(build.index, values, nulls, root, table, check, is_unchanged, build.info);
    });
    return false;
}

// This pass inserts into the index itself, so it gets a copy of the index that inserts through us.
void validate(Relation table, Relation index, IndexInfo* info, Snapshot snapshot,
              ValidateIndexState* state)
{
    Build build(table, index, info);
    IndexAmRoutine detour = *index->rd_indam;
    detour.aminsert = on_missing_entry;
    FormData_pg_class form;
    memcpy(&form, index->rd_rel, CLASS_TUPLE_SIZE);
    RelationData stand_in = *index;
    stand_in.rd_indam = &detour;
    stand_in.rd_rel = &form;
    run_heap_loop(build, heap_once_scanning(), [&] {
        plain_heap().index_validate_scan(table, &stand_in, &build.by_position, snapshot, state);
    });
}

} // namespace

void add_index_builds(TableAmRoutine& routine)
{
    routine.index_build_range_scan = build_range;
    routine.index_validate_scan = validate;
}

} // namespace tde::heap
