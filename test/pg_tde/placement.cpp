// Foretells where heap will put rows, by placing them on a scratch copy of the page.
#include "table.hpp"

namespace stand_in {
namespace {

void place_on(PGAlignedBlock& scratch, BlockNumber block, HeapTuple row)
{
    const OffsetNumber offset = PageAddItem(scratch.data, reinterpret_cast<Item>(row->t_data),
                                            row->t_len, InvalidOffsetNumber, false, true);
    ItemPointerSet(&row->t_self, block, offset);
}

// Takes the buffer locked, and leaves it only pinned.
PGAlignedBlock copy_and_unlock(Buffer page)
{
    PGAlignedBlock scratch;
    std::memcpy(scratch.data, BufferGetPage(page), BLCKSZ);
    LockBuffer(page, BUFFER_LOCK_UNLOCK);
    return scratch;
}

} // namespace

void lock_placement(Relation relation)
{
    LockDatabaseObject(AccessMethodRelationId, RelationGetRelid(relation), 0, ExclusiveLock);
}

void unlock_placement(Relation relation)
{
    UnlockDatabaseObject(AccessMethodRelationId, RelationGetRelid(relation), 0, ExclusiveLock);
}

Buffer predict_places(Relation relation, std::span<HeapTuple> rows, int options)
{
    // This makes the page the relation's target, which heap tries first.
    Buffer map_page = InvalidBuffer;
    const Buffer first = lock_page_with_room(relation, rows.front()->t_len, options, &map_page);
    PGAlignedBlock scratch = copy_and_unlock(first);
    if (BufferIsValid(map_page))
        ReleaseBuffer(map_page);

    const Size reserve = RelationGetTargetPageFreeSpace(relation, HEAP_DEFAULT_FILLFACTOR);
    BlockNumber block = BufferGetBlockNumber(first);
    BlockNumber next_new_block = RelationGetNumberOfBlocks(relation);
    place_on(scratch, block, rows.front());
    for (HeapTuple row : rows.subspan(1)) {
        if (PageGetHeapFreeSpace(scratch.data) < MAXALIGN(row->t_len) + reserve) {
            PageInit(scratch.data, BLCKSZ, 0);
            block = next_new_block++;
        }
        place_on(scratch, block, row);
    }
    return first;
}

Buffer predict_update_place(Relation relation, Buffer old_page, HeapTuple row)
{
    LockBuffer(old_page, BUFFER_LOCK_SHARE);
    PGAlignedBlock scratch = copy_and_unlock(old_page);
    if (PageGetHeapFreeSpace(scratch.data) < MAXALIGN(row->t_len))
        return predict_places(relation, {&row, 1}, 0);

    place_on(scratch, BufferGetBlockNumber(old_page), row);
    IncrBufferRefCount(old_page);
    return old_page;
}

} // namespace stand_in
