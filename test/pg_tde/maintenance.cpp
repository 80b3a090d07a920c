// New files, rewrites, vacuum and index builds. Rewrites and index builds keep only the rows that
// are live now, and CLUSTER does not sort: the tests need no more.
#include "table.hpp"

namespace stand_in {
namespace {

void create_file(Relation relation, const Locator* locator, char persistence,
                 TransactionId* frozen_xid, MultiXactId* oldest_multi)
{
    (heap().*set_new_file)(relation, locator, persistence, frozen_xid, oldest_multi);
    create_relation_key(*locator);
}

void move_file(Relation relation, const Locator* destination)
{
    move_relation_key(relation, *destination);
    heap().relation_copy_data(relation, destination);
}

void vacuum(Relation relation, VacuumParams* parameters, BufferAccessStrategy strategy)
{
    lock_placement(relation);
    heap().relation_vacuum(relation, parameters, strategy);
    unlock_placement(relation);
}

void rewrite(Relation from, Relation to, Relation /*index*/, bool /*sort*/,
             TransactionId /*oldest_xmin*/, TransactionId* /*frozen_xid*/,
             MultiXactId* /*oldest_multi*/, double* kept, double* /*removed*/,
             double* /*recently_dead*/)
{
    TupleTableSlot* slot = table_slot_create(from, nullptr);
    TupleTableSlot* copy = MakeSingleTupleTableSlot(to->rd_att, &TTSOpsVirtual);
    TableScanDesc scan = table_beginscan_strat(from, SnapshotSelf, 0, nullptr, false, false);

    while (table_scan_getnextslot(scan, ForwardScanDirection, slot)) {
        slot_getallattrs(slot);
        ExecClearTuple(copy);
        for (int i = 0; i < to->rd_att->natts; ++i) {
            copy->tts_values[i] = slot->tts_values[i];
            copy->tts_isnull[i] =
                slot->tts_isnull[i] || TupleDescAttr(from->rd_att, i)->attisdropped;
        }
        table_tuple_insert(to, ExecStoreVirtualTuple(copy), GetCurrentCommandId(true),
                           TABLE_INSERT_FROZEN | TABLE_INSERT_NO_LOGICAL, nullptr);
        ++*kept;
    }
    table_endscan(scan);
    ExecDropSingleTupleTableSlot(copy);
    ExecDropSingleTupleTableSlot(slot);
}

// An index points at the first version of a chain of heap-only updates.
ItemPointerData chain_root(Relation relation, ItemPointerData place)
{
    std::array<OffsetNumber, MaxHeapTuplesPerPage> roots{};
    const Buffer page = ReadBuffer(relation, ItemPointerGetBlockNumber(&place));
    LockBuffer(page, BUFFER_LOCK_SHARE);
    heap_get_root_tuples(BufferGetPage(page), roots.data());
    UnlockReleaseBuffer(page);
    place.ip_posid = roots[place.ip_posid - 1];
    return place;
}

double build_index(Relation relation, Relation index, IndexInfo* info, bool /*allow_sync*/,
                   bool /*any_visible*/, bool /*progress*/, BlockNumber /*first_block*/,
                   BlockNumber block_count, IndexBuildCallback add_entry, void* state,
                   TableScanDesc scan)
{
    if (info->ii_Concurrent || block_count != InvalidBlockNumber)
        elog(ERROR, "the stand-in builds only whole indexes, and not concurrently");
    if (scan == nullptr)
        scan = table_beginscan_strat(relation, SnapshotAny, 0, nullptr, false, false);

    EState* executor = CreateExecutorState();
    ExprContext* context = GetPerTupleExprContext(executor);
    TupleTableSlot* slot = context->ecxt_scantuple = table_slot_create(relation, nullptr);
    ExprState* predicate = ExecPrepareQual(info->ii_Predicate, executor);
    std::array<Datum, INDEX_MAX_KEYS> values{};
    std::array<bool, INDEX_MAX_KEYS> nulls{};
    double rows = 0;

    while (table_scan_getnextslot(scan, ForwardScanDirection, slot)) {
        if (!table_tuple_satisfies_snapshot(relation, slot, SnapshotSelf))
            continue;
        ++rows;
        ResetExprContext(context);
        if (!ExecQual(predicate, context))
            continue;
        FormIndexDatum(info, slot, executor, values.data(), nulls.data());
        ItemPointerData root = chain_root(relation, slot->tts_tid);
        add_entry(index, &root, values.data(), nulls.data(), true, state);
    }
    table_endscan(scan);
    ExecDropSingleTupleTableSlot(slot);
    FreeExecutorState(executor);
    info->ii_ExpressionsState = NIL;
    info->ii_PredicateState = nullptr;
    return rows;
}

} // namespace

void install_maintenance(TableAmRoutine& routine)
{
    routine.*set_new_file = create_file;
    routine.relation_copy_data = move_file;
    routine.relation_vacuum = vacuum;
    routine.relation_copy_for_cluster = rewrite;
    routine.index_build_range_scan = build_index;
}

} // namespace stand_in
