// Inserts and updates. Heap writes the pages and the WAL, from rows that are already encrypted.
#include "table.hpp"

namespace stand_in {
namespace {

// A copy of a relation for heap to write through. Its columns of variable length pass for single
// bytes, so heap never takes ciphertext for a length. The fixed-length columns before them keep
// their positions, and so an old key is logged as pg_tde logs it: in pieces of ciphertext.
Relation make_shadow(Relation relation)
{
    RelationGetSmgr(relation);
    (void)pgstat_should_count_relation(relation);

    Relation shadow = allocate<RelationData>(1).data();
    *shadow = *relation;
    shadow->rd_rel = allocate<FormData_pg_class>(1).data();
    std::memcpy(shadow->rd_rel, relation->rd_rel, CLASS_TUPLE_SIZE);
    shadow->rd_att = CreateTupleDescCopyConstr(relation->rd_att);
    for (int i = 0; i < shadow->rd_att->natts; ++i) {
        Form_pg_attribute column = TupleDescAttr(shadow->rd_att, i);
        if (column->attlen > 0)
            continue;
        column->attlen = 1;
        column->attbyval = true;
        column->attalign = TYPALIGN_CHAR;
        column_changed(shadow->rd_att, i);
    }
    return shadow;
}

MemoryContext enter_scratch_memory()
{
    return MemoryContextSwitchTo(
        AllocSetContextCreate(CurrentMemoryContext, "stand-in write", ALLOCSET_DEFAULT_SIZES));
}

void leave_scratch_memory(MemoryContext caller)
{
    MemoryContextDelete(MemoryContextSwitchTo(caller));
}

HeapTuple row_in(TupleTableSlot* slot)
{
    return ExecFetchSlotHeapTuple(slot, true, nullptr);
}

// A slot that owns `row`, encrypted for the place in its t_self.
TupleTableSlot* encrypt_into_slot(Relation shadow, const Key& key, HeapTuple row)
{
    HeapTuple sealed = heap_copytuple(row);
    // Some servers mark a formed row here, and then check its type against the shadow's columns.
    sealed->t_data->t_ctid = row->t_self;
    crypt_row(key, row->t_self, sealed);
    return ExecStoreHeapTuple(sealed, MakeSingleTupleTableSlot(shadow->rd_att, &TTSOpsHeapTuple),
                              true);
}

void report_place(Relation relation, HeapTuple predicted, TupleTableSlot* written,
                  TupleTableSlot* slot)
{
    if (!ItemPointerEquals(&predicted->t_self, &written->tts_tid))
        elog(ERROR, "a row of \"%s\" went to another place than it was encrypted for",
             RelationGetRelationName(relation));
    slot->tts_tid = written->tts_tid;
    slot->tts_tableOid = RelationGetRelid(relation);
}

// `write` takes the shadow, the encrypted slots and the options, and calls heap.
template <typename Write>
void insert_rows(Relation relation, std::span<TupleTableSlot*> slots, int options, Write write)
{
    MemoryContext caller = enter_scratch_memory();
    const Key key = relation_key(relation);
    const auto rows = allocate<HeapTuple>(slots.size());
    const auto sealed = allocate<TupleTableSlot*>(slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i)
        rows[i] = toast_row(relation, row_in(slots[i]), nullptr, options);

    lock_placement(relation);
    Relation shadow = make_shadow(relation);
    const Buffer page = predict_places(relation, rows, options);
    for (std::size_t i = 0; i < slots.size(); ++i)
        sealed[i] = encrypt_into_slot(shadow, key, rows[i]);
    write(shadow, sealed.data(), options | HEAP_INSERT_SKIP_FSM);
    ReleaseBuffer(page);
    unlock_placement(relation);

    for (std::size_t i = 0; i < slots.size(); ++i)
        report_place(relation, rows[i], sealed[i], slots[i]);
    leave_scratch_memory(caller);
}

void insert(Relation relation, TupleTableSlot* slot, CommandId command, int options,
            BulkInsertState /*bulk*/)
{
    insert_rows(relation, {&slot, 1}, options,
                [=](Relation shadow, TupleTableSlot** sealed, int all_options) {
                    heap().tuple_insert(shadow, *sealed, command, all_options, nullptr);
                });
}

void insert_speculative(Relation relation, TupleTableSlot* slot, CommandId command, int options,
                        BulkInsertState /*bulk*/, uint32 token)
{
    insert_rows(relation, {&slot, 1}, options,
                [=](Relation shadow, TupleTableSlot** sealed, int all_options) {
                    heap().tuple_insert_speculative(shadow, *sealed, command, all_options, nullptr,
                                                    token);
                });
}

void insert_many(Relation relation, TupleTableSlot** slots, int count, CommandId command,
                 int options, BulkInsertState /*bulk*/)
{
    insert_rows(relation, {slots, static_cast<std::size_t>(count)}, options,
                [=](Relation shadow, TupleTableSlot** sealed, int all_options) {
                    heap().multi_insert(shadow, sealed, count, command, all_options, nullptr);
                });
}

void complete_speculative(Relation relation, TupleTableSlot* slot, uint32 token, bool succeeded)
{
    MemoryContext caller = enter_scratch_memory();
    HeapTuple row = read_row(relation, slot->tts_tid);
    heap().tuple_complete_speculative(make_shadow(relation), slot, token, succeeded);
    if (!succeeded && HeapTupleHasExternal(row))
        heap_toast_delete(relation, row, true);
    leave_scratch_memory(caller);
}

// Heap cannot compare ciphertext, but it counts a whole-row reference as changed. So the answer is
// the columns of that kind plus such a reference if one of them changes, and otherwise none.
Bitmapset* columns_if_changed(Relation relation, IndexAttrBitmapKind kind, HeapTuple old_row,
                              HeapTuple new_row)
{
    Bitmapset* columns = RelationGetIndexAttrBitmap(relation, kind);
    const Columns before = split_row(old_row, relation->rd_att);
    const Columns after = split_row(new_row, relation->rd_att);

    for (int i = 0; i < relation->rd_att->natts; ++i) {
        const FormData_pg_attribute* column = TupleDescAttr(relation->rd_att, i);
        if (!bms_is_member(column->attnum - FirstLowInvalidHeapAttributeNumber, columns))
            continue;
        if (before.nulls[i] != after.nulls[i] ||
            (!before.nulls[i] &&
             !datumIsEqual(before.values[i], after.values[i], column->attbyval, column->attlen)))
            return bms_add_member(columns, -FirstLowInvalidHeapAttributeNumber);
    }
    return nullptr;
}

TM_Result update(Relation relation, ItemPointer old_place, TupleTableSlot* slot, CommandId command,
                 Snapshot snapshot, Snapshot crosscheck, bool wait, TM_FailureData* failure,
                 LockTupleMode* lock_mode, UpdateIndexes* update_indexes)
{
    *lock_mode = LockTupleExclusive;
    *update_indexes = {};
    if (const TM_Result claim = claim_row(relation, old_place, command, failure); claim != TM_Ok)
        return claim;

    MemoryContext caller = enter_scratch_memory();
    const Key key = relation_key(relation);
    HeapTuple old_row = read_row(relation, *old_place);
    if (relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL && HeapTupleHasExternal(old_row))
        elog(ERROR,
             "pg_tde cannot update a row with an external value under REPLICA IDENTITY FULL");
    Bitmapset* indexed = columns_if_changed(relation, hot_blocking_kind, old_row, row_in(slot));
    Bitmapset* identity =
        columns_if_changed(relation, INDEX_ATTR_BITMAP_IDENTITY_KEY, old_row, row_in(slot));
    HeapTuple row = toast_row(relation, row_in(slot), old_row, 0);

    lock_placement(relation);
    Relation shadow = make_shadow(relation);
    keep_column_sets(shadow);
    shadow->*hot_blocking_columns = indexed;
    shadow->rd_keyattr = indexed;
    shadow->rd_idattr = identity;

    const Buffer old_page = ReadBuffer(relation, ItemPointerGetBlockNumber(old_place));
    const Buffer new_page = predict_update_place(relation, old_page, row);
    TupleTableSlot* sealed = encrypt_into_slot(shadow, key, row);
    const TM_Result result =
        heap().tuple_update(shadow, old_place, sealed, command, snapshot, crosscheck, wait, failure,
                            lock_mode, update_indexes);
    ReleaseBuffer(new_page);
    ReleaseBuffer(old_page);
    unlock_placement(relation);

    report_place(relation, row, sealed, slot);
    leave_scratch_memory(caller);
    return result;
}

} // namespace

TM_Result claim_row(Relation relation, ItemPointer place, CommandId command,
                    TM_FailureData* failure)
{
    HeapTupleData stored{};
    stored.t_self = *place;
    Buffer page = InvalidBuffer;
    const TM_Result result = heap_lock_tuple(relation, &stored, command, LockTupleExclusive,
                                             LockWaitBlock, false, &page, failure);
    ReleaseBuffer(page);
    return result;
}

void install_writing(TableAmRoutine& routine)
{
    routine.tuple_insert = insert;
    routine.tuple_insert_speculative = insert_speculative;
    routine.tuple_complete_speculative = complete_speculative;
    routine.multi_insert = insert_many;
    routine.tuple_update = update;
}

} // namespace stand_in
