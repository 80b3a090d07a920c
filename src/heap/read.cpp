// Reading: heap finds a row, and we put a decrypted copy in its place in the same slot.

#include "tdeoutput/heap/common.hpp"
#include "tdeoutput/heap/counting_scans.hpp"
#include "tdeoutput/heap/sampling.hpp"
#include "tdeoutput/heap/unsealed_rows.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/pages.hpp"

namespace tde::heap {
namespace {

struct RowCopy {
    // Not memcpy, and not inlined: GCC would use a string instruction, which is slow to start.
    [[gnu::noinline]] void take(const HeapTupleData& stored)
    {
        tuple = stored;
        tuple.t_len = std::min<uint32>(stored.t_len, space.size());
        tuple.t_data =
            static_cast<HeapTupleHeader>(memmove(space.data(), stored.t_data, tuple.t_len));
    }

    HeapTupleData tuple;
    alignas(MAXIMUM_ALIGNOF) std::array<std::uint8_t, BLCKSZ> space;
};

// True if the page has another envelope than the copy had.
bool copy_again(Relation relation, RowCopy& copy)
{
    LockedRow stored(relation, copy.tuple.t_self);
    const bool differs =
        !std::ranges::equal(sealed::envelope_of(&stored.tuple), sealed::envelope_of(&copy.tuple));
    if (differs)
        copy.take(stored.tuple);
    stored.release();
    return differs;
}

HeapTuple open_stored_row(Relation relation, HeapTuple stored, MemoryContext memory)
{
    Failure failure;
    HeapTuple row = open_pinned_row(relation, *stored, memory, failure);
    if (row != nullptr) [[likely]]
        return row;
    if (HeapTuple unsealed = open_unsealed_row(relation, *stored, memory))
        return unsealed;
    pg::raise(failure,
              psprintf("could not read row (%u,%u) of table \"%s\"",
                       ItemPointerGetBlockNumber(&stored->t_self),
                       ItemPointerGetOffsetNumber(&stored->t_self), pg::qualified_name(relation)));
}

// Returns `found`.
bool open_slot(bool found, Relation relation, TupleTableSlot* slot)
{
    auto* holder = reinterpret_cast<BufferHeapTupleTableSlot*>(slot);
    // A bitmap scan that needs no column may return a row of NULLs without reading the page.
    if (!found || is_toast(relation) || !BufferIsValid(holder->buffer))
        return found;
    holder->base.tuple = open_stored_row(relation, holder->base.tuple, slot->tts_mcxt);
    slot->tts_flags |= TTS_FLAG_SHOULDFREE;
    const Buffer buffer = std::exchange(holder->buffer, InvalidBuffer);
    ReleaseBuffer(buffer);
    return true;
}

// For any callback that takes a scan first and fills a slot.
template <auto callback, typename... Arguments>
bool scan_and_open(TableScanDesc scan, Arguments... arguments)
{
    return open_slot((plain_heap().*callback)(scan, arguments...), scan->rs_rd,
                     std::get<TupleTableSlot*>(std::tuple(arguments...)));
}

bool passes_keys(TupleTableSlot* slot, std::span<ScanKeyData> keys)
{
    return std::ranges::all_of(keys, [slot](ScanKeyData& key) {
        bool is_null = false;
        const Datum value = slot_getattr(slot, key.sk_attno, &is_null);
        return !is_null && (key.sk_flags & SK_ISNULL) == 0 &&
               DatumGetBool(
                   FunctionCall2Coll(&key.sk_func, key.sk_collation, value, key.sk_argument));
    });
}

// The next of the rows that heap has found visible on its current page. Going through heap would
// pin the page for the slot, only for us to unpin it.
bool step_within_page(HeapScanDesc scan, TupleTableSlot* slot)
{
    Relation relation = scan->rs_base.rs_rd;
    if ((scan->rs_base.rs_flags & SO_ALLOW_PAGEMODE) == 0 || !scan->rs_inited ||
        scan->rs_cindex + 1 >= scan->rs_ntuples || is_toast(relation))
        return false;
    const OffsetNumber offset = scan->rs_vistuples[++scan->rs_cindex];
    pg::point_at(scan->rs_ctup, BufferGetPage(scan->rs_cbuf), offset);
    ItemPointerSetOffsetNumber(&scan->rs_ctup.t_self, offset);
    pgstat_count_heap_getnext(relation);

    // The slot still has the scan's previous row, which will do for one who reads none of it.
    if ((slot->tts_flags & needs_no_column) != 0 && !TTS_EMPTY(slot) &&
        scan->rs_ctup.t_len <= BLCKSZ &&
        sealed::is_authentic(keys::KeyCache::of_backend(), &scan->rs_ctup))
        return true;
    ExecClearTuple(slot);
    reinterpret_cast<BufferHeapTupleTableSlot*>(slot)->base.tuple =
        open_stored_row(relation, &scan->rs_ctup, slot->tts_mcxt);
    slot->tts_flags = (slot->tts_flags & ~TTS_FLAG_EMPTY) | TTS_FLAG_SHOULDFREE;
    slot->tts_tid = scan->rs_ctup.t_self;
    slot->tts_tableOid = RelationGetRelid(relation);
    return true;
}

bool scan_next(TableScanDesc scan, ScanDirection direction, TupleTableSlot* slot)
{
    if (ScanDirectionIsForward(direction) && scan->rs_nkeys == 0 &&
        step_within_page(reinterpret_cast<HeapScanDesc>(scan), slot))
        return true;
    // heap would test scan keys against the page, where it sees NULLs.
    const int key_count = std::exchange(scan->rs_nkeys, 0);
    bool found = false;
    do
        found = open_slot(heap_getnextslot(scan, direction, slot), scan->rs_rd, slot);
    while (found && !passes_keys(slot, {scan->rs_key, static_cast<std::size_t>(key_count)}));
    scan->rs_nkeys = key_count;
    return found;
}

TableScanDesc begin_scan(Relation relation, Snapshot snapshot, int key_count, ScanKey keys,
                         ParallelTableScanDesc parallel, uint32 flags)
{
    if ((flags & SO_TYPE_ANALYZE) != 0)
        statistics_events.on_analyze(relation);
    return heap_beginscan(relation, snapshot, key_count, keys, parallel, flags);
}

// The server counts the rows and gets none, so it has no value to put into its catalogs.
bool count_sampled_rows(TableScanDesc scan, TransactionId oldest_xmin, double* live_rows,
                        double* dead_rows, TupleTableSlot* slot)
{
    while (plain_heap().scan_analyze_next_tuple(scan, oldest_xmin, live_rows, dead_rows, slot)) {
    }
    return false;
}

bool fetch_from_index(IndexFetchTableData* scan, ItemPointer position, Snapshot snapshot,
                      TupleTableSlot* slot, bool* call_again, bool* all_dead)
{
    return open_slot(
        plain_heap().index_fetch_tuple(scan, position, snapshot, slot, call_again, all_dead),
        scan->rel, slot);
}

bool fetch_version(Relation relation, ItemPointer position, Snapshot snapshot, TupleTableSlot* slot)
{
    return open_slot(plain_heap().tuple_fetch_row_version(relation, position, snapshot, slot),
                     relation, slot);
}

// The latest row that a slot shows without owning it. It lives in the slot's memory.
struct RecheckRow {
    MemoryContextCallback on_reset;
    dlist_node link;
    const TupleTableSlot* slot;
    HeapTuple row;
};

RecheckRow& recheck_row_of(const TupleTableSlot* slot)
{
    static dlist_head all = DLIST_STATIC_INIT(all);
    dlist_iter place;
    dlist_foreach (place, &all)
        if (RecheckRow* entry = dlist_container(RecheckRow, link, place.cur); entry->slot == slot)
            return *entry;
    auto* entry =
        static_cast<RecheckRow*>(MemoryContextAllocZero(slot->tts_mcxt, sizeof(RecheckRow)));
    entry->on_reset = {[](void* self) { dlist_delete(&static_cast<RecheckRow*>(self)->link); },
                       entry, nullptr};
    entry->slot = slot;
    MemoryContextRegisterResetCallback(slot->tts_mcxt, &entry->on_reset);
    dlist_push_head(&all, &entry->link);
    return *entry;
}

// The recheck of a concurrently updated row may work on a copy of the slot, and must see the ctid.
// So the slot keeps its buffer, and does not own the decrypted row.
void open_slot_for_recheck(Relation relation, TupleTableSlot* slot)
{
    RecheckRow& entry = recheck_row_of(slot);
    if (entry.row != nullptr)
        heap_freetuple(std::exchange(entry.row, nullptr));
    HeapTuple& row = reinterpret_cast<BufferHeapTupleTableSlot*>(slot)->base.tuple;
    row = entry.row = open_stored_row(relation, row, GetMemoryChunkContext(&entry));
}

TM_Result lock_row(Relation relation, ItemPointer position, Snapshot snapshot, TupleTableSlot* slot,
                   CommandId command, LockTupleMode mode, LockWaitPolicy wait, uint8 flags,
                   TM_FailureData* failure)
{
    // An apply worker that found its row by a sequential scan locks a copy of the slot. The server
    // copies a slot's position only along with a buffer, but the tuple still has it.
    if (!ItemPointerIsValid(position) && position == &slot->tts_tid && !TTS_EMPTY(slot))
        *position = ExecFetchSlotHeapTuple(slot, false, nullptr)->t_self;
    const TM_Result result = plain_heap().tuple_lock(relation, position, snapshot, slot, command,
                                                     mode, wait, flags, failure);
    if (result == TM_Ok && failure->traversed && !is_toast(relation))
        open_slot_for_recheck(relation, slot);
    else
        open_slot(result == TM_Ok, relation, slot); // after a failure, callers read only the header
    return result;
}

// The slot's copy of the header may be out of date.
bool satisfies_snapshot(Relation relation, TupleTableSlot* slot, Snapshot snapshot)
{
    LockedRow row(relation, slot->tts_tid);
    const bool is_visible = HeapTupleSatisfiesVisibility(&row.tuple, snapshot, row.buffer);
    row.release();
    return is_visible;
}

} // namespace

LockedRow::LockedRow(Relation relation, ItemPointerData position)
    : buffer(ReadBuffer(relation, ItemPointerGetBlockNumber(&position)))
{
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    const Page page = BufferGetPage(buffer);
    const OffsetNumber offset = ItemPointerGetOffsetNumber(&position);
    if (offset < FirstOffsetNumber || offset > PageGetMaxOffsetNumber(page) ||
        !ItemIdIsNormal(PageGetItemId(page, offset)))
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("table \"%s\" has no row (%u,%u)", RelationGetRelationName(relation),
                       ItemPointerGetBlockNumber(&position), offset));
    tuple.t_self = position;
    tuple.t_tableOid = RelationGetRelid(relation);
    pg::point_at(tuple, page, offset);
}

// A re-keying, or its replay, overwrites envelopes under our pin. A copy that it tore fails
// authentication, so only then is the page locked.
HeapTuple open_pinned_row(Relation relation, const HeapTupleData& stored, MemoryContext memory,
                          Failure& failure)
{
    RowCopy copy;
    copy.take(stored);
    HeapTuple row = nullptr;
    do
        row = sealed::open_row(keys::KeyCache::of_backend(), &copy.tuple, memory, failure);
    while (row == nullptr && copy_again(relation, copy));
    return row;
}

HeapTuple read_row(Relation relation, ItemPointerData position)
{
    LockedRow stored(relation, position);
    LockBuffer(stored.buffer, BUFFER_LOCK_UNLOCK); // the pin keeps the row in place
    HeapTuple row = is_toast(relation)
                        ? heap_copytuple(&stored.tuple)
                        : open_stored_row(relation, &stored.tuple, CurrentMemoryContext);
    ReleaseBuffer(stored.buffer);
    return row;
}

void open_sampled_row(TableScanDesc scan, TupleTableSlot* slot)
{
    // heap keeps the page locked from one row to the next.
    const Buffer buffer = reinterpret_cast<HeapScanDesc>(scan)->rs_cbuf;
    LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    open_slot(/*found=*/true, scan->rs_rd, slot);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
}

bool is_encrypted(Relation table)
{
    return table->rd_tableam->scan_getnextslot == scan_next;
}

void add_reading(TableAmRoutine& routine)
{
    routine.scan_begin = begin_scan;
    routine.scan_getnextslot = scan_next;
    routine.scan_getnextslot_tidrange = scan_and_open<&TableAmRoutine::scan_getnextslot_tidrange>;
    routine.scan_bitmap_next_tuple = scan_and_open<&TableAmRoutine::scan_bitmap_next_tuple>;
    routine.scan_sample_next_tuple = scan_and_open<&TableAmRoutine::scan_sample_next_tuple>;
    routine.scan_analyze_next_tuple = count_sampled_rows;
    routine.index_fetch_tuple = fetch_from_index;
    routine.tuple_fetch_row_version = fetch_version;
    routine.tuple_lock = lock_row;
    routine.tuple_satisfies_snapshot = satisfies_snapshot;
}

} // namespace tde::heap
