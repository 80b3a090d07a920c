// Writing: we toast and seal a row, and heap stores it under a shadow of the table.

#include "tdeoutput/heap/shadow.hpp"
#include "tdeoutput/heap/toast.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/sealed/old_value_log.hpp"

extern "C" {
#include "utils/datum.h"
}

namespace tde::heap {
namespace {

// Callers may write millions of rows without resetting their memory. No write starts inside
// another, so all share a context. After an error the transaction's end takes its contents.
template <Size kept_size>
class KeptMemory {
public:
    KeptMemory() : previous_(MemoryContextSwitchTo(context()))
    {
        Assert(previous_ != CurrentMemoryContext);
    }

    void finish() const { MemoryContextReset(MemoryContextSwitchTo(previous_)); }

private:
    static MemoryContext context()
    {
        static MemoryContext memory = nullptr;
        static MemoryContextCallback forget{[](void*) { memory = nullptr; }, nullptr, nullptr};
        if (memory == nullptr) {
            memory = AllocSetContextCreate(TopTransactionContext, "tde_heap write", kept_size,
                                           ALLOCSET_DEFAULT_INITSIZE, ALLOCSET_DEFAULT_MAXSIZE);
            MemoryContextRegisterResetCallback(TopTransactionContext, &forget);
        }
        return memory;
    }

    MemoryContext previous_;
};

using WriteMemory = KeptMemory<0>;
// Room for one of COPY's batches, since fresh memory costs a page fault for every 4 kB.
using BatchMemory = KeptMemory<Size{1} << 20>;

// A row on its way to heap.
struct NewRow {
    NewRow(Relation table, TupleTableSlot* slot, HeapTuple old_row, int options)
        : slot(slot), row(ExecFetchSlotHeapTuple(slot, true, &is_copy)),
          toasted(toast_row(table, row, old_row, options)),
          sealed{.base = {.type = T_TupleTableSlot,
                          .tts_flags = TTS_FLAG_SHOULDFREE, // or heap would copy it
                          .tts_nvalid = 0,
                          .tts_ops = &TTSOpsHeapTuple,
                          .tts_tupleDescriptor = Shadow::no_columns(),
                          .tts_values = nullptr,
                          .tts_isnull = nullptr,
                          .tts_mcxt = CurrentMemoryContext,
                          .tts_tid = {},
                          .tts_tableOid = InvalidOid},
                 .tuple = sealed::seal_row(table, keys::current_key(table), toasted),
                 .off = 0,
                 .tupdata = {}}
    {
    }

    // Indexes need the position, and RETURNING may ask for xmin.
    void report_back() const
    {
        slot->tts_tid = sealed.base.tts_tid;
        slot->tts_tableOid = sealed.base.tts_tableOid;
        sealed::copy_transaction_fields(*sealed.tuple, *row);
    }

    TupleTableSlot* slot;
    bool is_copy = false;
    HeapTuple row;
    HeapTuple toasted;
    HeapTupleTableSlot sealed;
};

// `rest` is nothing, or the token of a speculative insertion.
template <auto callback, typename... Rest>
void insert(Relation table, TupleTableSlot* slot, CommandId command, int options,
            BulkInsertState bulk, Rest... rest)
{
    const WriteMemory memory;
    NewRow row(table, slot, nullptr, options);
    Shadow& shadow = Shadow::for_write();
    (plain_heap().*callback)(shadow.cast(table), &row.sealed.base, command, options, bulk, rest...);
    shadow.dismiss();
    row.report_back();
    memory.finish();
}

void insert_many(Relation table, TupleTableSlot** slots, int count, CommandId command, int options,
                 BulkInsertState bulk)
{
    const BatchMemory memory;
    auto* rows = pg::allocate<NewRow>(count);
    auto* sealed = pg::allocate<TupleTableSlot*>(count);
    for (int i = 0; i < count; ++i)
        sealed[i] = &(new (&rows[i]) NewRow(table, slots[i], nullptr, options))->sealed.base;
    Shadow& shadow = Shadow::for_write();
    heap_multi_insert(shadow.cast(table), sealed, count, command, options, bulk);
    shadow.dismiss();
    for (int i = 0; i < count; ++i)
        rows[i].report_back();
    memory.finish();
}

void complete_speculative(Relation table, TupleTableSlot* slot, uint32 /*token*/, bool succeeded)
{
    if (succeeded) {
        heap_finish_speculative(table, &slot->tts_tid);
        return;
    }
    const WriteMemory memory;
    HeapTuple row = read_row(table, slot->tts_tid);
    OwnWrites withdrawal{};
    withdrawal.begin(table);
    heap_abort_speculative(table, &slot->tts_tid);
    withdrawal.end();
    delete_values(table, row, nullptr, RowFate::never_stored);
    memory.finish();
}

bool any_differs(const Bitmapset* columns, HeapTuple old_row, HeapTuple new_row,
                 TupleDesc descriptor)
{
    for (int member = -1; (member = bms_next_member(columns, member)) >= 0;) {
        const int number = member + FirstLowInvalidHeapAttributeNumber;
        if (number == TableOidAttributeNumber)
            continue;
        if (number <= 0)
            return true; // the whole row, or a system column
        bool old_is_null = false;
        bool new_is_null = false;
        const Datum old_value = heap_getattr(old_row, number, descriptor, &old_is_null);
        const Datum new_value = heap_getattr(new_row, number, descriptor, &new_is_null);
        const Form_pg_attribute column = TupleDescAttr(descriptor, number - 1);
        if (old_is_null != new_is_null ||
            (!old_is_null && !datumIsEqual(old_value, new_value, column->attbyval, column->attlen)))
            return true;
    }
    return false;
}

struct OldImage {
    bool is_due = false;
    bool has_values = false;
};

// Decides as heap does whether consumers get the old row, and logs the values that they then need.
// `new_row` is null for a DELETE.
OldImage prepare_old_image(Relation table, HeapTuple old_row, HeapTuple new_row)
{
    const char identity = table->rd_rel->relreplident;
    if (!RelationIsLogicallyLogged(table) || identity == REPLICA_IDENTITY_NOTHING)
        return {};
    const bool is_full = identity == REPLICA_IDENTITY_FULL;
    const Bitmapset* key =
        is_full ? nullptr : RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_IDENTITY_KEY);
    TupleDesc descriptor = RelationGetDescr(table);

    OldImage image;
    if (HeapTupleHasExternal(old_row)) {
        const pg::RowValues values = pg::split_row(old_row, descriptor);
        for (int i = 0; i < descriptor->natts; ++i) {
            const std::optional<varatt_external> pointer = pg::pointer_in(values, descriptor, i);
            if (pointer && (is_full || pg::has_column(key, i)) &&
                !TupleDescAttr(descriptor, i)->attisdropped) {
                log_value(*pointer);
                image.has_values = true;
            }
        }
    }
    image.is_due =
        is_full || image.has_values ||
        (new_row != nullptr ? any_differs(key, old_row, new_row, descriptor) : !bms_is_empty(key));
    if (image.is_due)
        sealed::log_key_columns(sealed::KeyColumns::of(key));
    return image;
}

// The last parameter's type depends on the server's version.
template <typename IndexAdvice>
TM_Result update(Relation table, ItemPointer position, TupleTableSlot* slot, CommandId command,
                 Snapshot snapshot, Snapshot crosscheck, bool wait, TM_FailureData* failure,
                 LockTupleMode* lock_mode, IndexAdvice* index_advice)
{
    ItemPointerData old_position = *position; // it may point into the slot
    const WriteMemory memory;
    HeapTuple old_row = read_row(table, old_position);
    NewRow row(table, slot, old_row, 0);
    const OldImage old_image = prepare_old_image(table, old_row, row.row);
    const pg::ChangedColumns changed = pg::find_changed_columns([&](IndexAttrBitmapKind kind) {
        const Bitmapset* columns = RelationGetIndexAttrBitmap(table, kind);
        return any_differs(columns, old_row, row.row, RelationGetDescr(table));
    });

    Shadow& shadow = Shadow::for_write();
    const TM_Result result = plain_heap().tuple_update(
        shadow.cast(table, old_image.is_due, changed), &old_position, &row.sealed.base, command,
        snapshot, crosscheck, wait, failure, lock_mode, index_advice);
    shadow.dismiss();

    if (result == TM_Ok) {
        row.report_back();
        delete_values(table, old_row, row.toasted, RowFate::deleted);
    } else {
        delete_values(table, row.toasted, old_row, RowFate::never_stored);
        if (old_image.has_values)
            sealed::log_end_of_old_chunks();
    }
    memory.finish();
    return result;
}

TM_Result remove(Relation table, ItemPointer position, CommandId command, Snapshot snapshot,
                 Snapshot crosscheck, bool wait, TM_FailureData* failure, bool moves_partition)
{
    const WriteMemory memory;
    HeapTuple row = read_row(table, *position);
    const OldImage old_image = prepare_old_image(table, row, nullptr);

    Shadow& shadow = Shadow::for_write();
    const TM_Result result =
        plain_heap().tuple_delete(shadow.cast(table, old_image.is_due), position, command, snapshot,
                                  crosscheck, wait, failure, moves_partition);
    shadow.dismiss();

    if (old_image.has_values)
        sealed::log_end_of_old_chunks();
    if (result == TM_Ok)
        delete_values(table, row, nullptr, RowFate::deleted);
    memory.finish();
    return result;
}

} // namespace

void add_writing(TableAmRoutine& routine)
{
    routine.tuple_insert = insert<&TableAmRoutine::tuple_insert>;
    routine.tuple_insert_speculative = insert<&TableAmRoutine::tuple_insert_speculative>;
    routine.tuple_complete_speculative = complete_speculative;
    routine.multi_insert = insert_many;
    routine.tuple_update = update;
    routine.tuple_delete = remove;
}

} // namespace tde::heap
