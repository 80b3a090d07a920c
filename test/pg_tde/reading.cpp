// Heap finds the rows; each is then replaced in its slot by a decrypted copy.
#include "table.hpp"

namespace stand_in {
namespace {

HeapTuple decrypted_copy(Relation relation, HeapTuple stored)
{
    HeapTuple row = heap_copytuple(stored);
    crypt_row(relation_key(relation), row->t_self, row);
    return row;
}

void decrypt_slot(Relation relation, TupleTableSlot* slot)
{
    const auto* on_page = reinterpret_cast<BufferHeapTupleTableSlot*>(slot);
    if (holds_chunks(relation) || !BufferIsValid(on_page->buffer))
        return;

    HeapTuple row = decrypted_copy(relation, on_page->base.tuple);
    const ItemPointerData place = row->t_self;
    ExecForceStoreHeapTuple(row, slot, true);
    slot->tts_tid = place;
}

Relation relation_of(Relation relation)
{
    return relation;
}

Relation relation_of(TableScanDesc scan)
{
    return scan->rs_rd;
}

Relation relation_of(IndexFetchTableData* fetch)
{
    return fetch->rel;
}

// Wraps any callback that fills a slot, whatever its other arguments are in this version.
template <auto callback, typename Result, typename Source, typename... Arguments>
Result fill_and_decrypt(Source source, Arguments... arguments)
{
    const Result result = (heap().*callback)(source, arguments...);
    if (!std::is_same_v<Result, bool> || result)
        decrypt_slot(relation_of(source), std::get<TupleTableSlot*>(std::tuple(arguments...)));
    return result;
}

template <auto... callbacks>
void decrypt_after(TableAmRoutine& routine)
{
    ((routine.*callbacks = fill_and_decrypt<callbacks>), ...);
}

// The decrypted copy has no buffer, which heap's test needs.
bool satisfies_snapshot(Relation relation, TupleTableSlot* slot, Snapshot snapshot)
{
    HeapTupleData stored{};
    stored.t_self = slot->tts_tid;
    Buffer page = InvalidBuffer;
    const bool visible = heap_fetch(relation, snapshot, &stored, &page, false);
    if (visible)
        ReleaseBuffer(page);
    return visible;
}

} // namespace

HeapTuple read_row(Relation relation, const ItemPointerData& place)
{
    HeapTupleData stored{};
    stored.t_self = place;
    Buffer page = InvalidBuffer;
    if (!heap_fetch(relation, SnapshotAny, &stored, &page, false))
        elog(ERROR, "a row of \"%s\" has vanished", RelationGetRelationName(relation));
    HeapTuple row = decrypted_copy(relation, &stored);
    ReleaseBuffer(page);
    return row;
}

void install_reading(TableAmRoutine& routine)
{
    using Am = TableAmRoutine;
    decrypt_after<&Am::scan_getnextslot, &Am::scan_getnextslot_tidrange, &Am::index_fetch_tuple,
                  &Am::tuple_fetch_row_version, &Am::tuple_lock, &Am::scan_analyze_next_tuple,
                  &Am::scan_bitmap_next_tuple, &Am::scan_sample_next_tuple>(routine);
    routine.tuple_satisfies_snapshot = satisfies_snapshot;
}

} // namespace stand_in
