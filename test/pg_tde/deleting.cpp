// pg_tde logs a deleted row's old image in the clear, while heap would log what is on the page.
// So the deletion is written here, simply: on a row that this transaction has already locked.
#include "table.hpp"

namespace stand_in {
namespace {

// Null if the replica identity asks for none.
HeapTuple old_image(Relation relation, HeapTuple row)
{
    const bool is_decoded = RelationIsLogicallyLogged(relation);
    if (!is_decoded)
        return nullptr;

    const bool whole = relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL;
    if (!whole) {
        const Bitmapset* key = RelationGetIndexAttrBitmap(relation, INDEX_ATTR_BITMAP_IDENTITY_KEY);
        if (key == nullptr)
            return nullptr;
        const Columns columns = split_row(row, relation->rd_att);
        for (int i = 0; i < relation->rd_att->natts; ++i)
            columns.nulls[i] |= !bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, key);
        row = heap_form_tuple(relation->rd_att, columns.values, columns.nulls);
    }
    return HeapTupleHasExternal(row) ? toast_flatten_tuple(row, relation->rd_att) : row;
}

void log_deletion(Relation relation, Buffer page, xl_heap_delete record, HeapTuple image)
{
    xl_heap_header header{};
    XLogBeginInsert();
    XLogRegisterBuffer(0, page, REGBUF_STANDARD);
    XLogRegisterData(reinterpret_cast<char*>(&record), SizeOfHeapDelete);
    if (image != nullptr) {
        record.flags |= relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL
                            ? XLH_DELETE_CONTAINS_OLD_TUPLE
                            : XLH_DELETE_CONTAINS_OLD_KEY;
        header = {image->t_data->t_infomask2, image->t_data->t_infomask, image->t_data->t_hoff};
        XLogRegisterData(reinterpret_cast<char*>(&header), SizeOfHeapHeader);
        XLogRegisterData(reinterpret_cast<char*>(image->t_data) + SizeofHeapTupleHeader,
                         static_cast<int>(image->t_len - SizeofHeapTupleHeader));
    }
    XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
    const XLogRecPtr end = XLogInsert(RM_HEAP_ID, XLOG_HEAP_DELETE);
    PageSetLSN(BufferGetPage(page), end);
}

void mark_deleted(Relation relation, ItemPointer place, CommandId command, bool changes_partition,
                  HeapTuple image)
{
    const BlockNumber block = ItemPointerGetBlockNumber(place);
    xl_heap_delete record{GetCurrentTransactionId(), ItemPointerGetOffsetNumber(place),
                          XLHL_KEYS_UPDATED, 0};
    Buffer map_page = InvalidBuffer;
    visibilitymap_pin(relation, block, &map_page);
    const Buffer buffer = ReadBuffer(relation, block);
    LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
    Page page = BufferGetPage(buffer);
    auto* header =
        reinterpret_cast<HeapTupleHeader>(PageGetItem(page, PageGetItemId(page, record.offnum)));
    bool is_combo = false;
    HeapTupleHeaderAdjustCmax(header, &command, &is_combo);

    START_CRIT_SECTION();
    header->t_infomask &= ~HEAP_XMAX_BITS;
    header->t_infomask2 = (header->t_infomask2 & ~HEAP_HOT_UPDATED) | HEAP_KEYS_UPDATED;
    header->t_ctid = *place;
    HeapTupleHeaderSetXmax(header, record.xmax);
    HeapTupleHeaderSetCmax(header, command, is_combo);
    if (changes_partition) {
        HeapTupleHeaderSetMovedPartitions(header);
        record.flags |= XLH_DELETE_IS_PARTITION_MOVE;
    }
    if (PageIsAllVisible(page)) {
        PageClearAllVisible(page);
        visibilitymap_clear(relation, block, map_page, VISIBILITYMAP_VALID_BITS);
        record.flags |= XLH_DELETE_ALL_VISIBLE_CLEARED;
    }
    PageSetPrunable(page, record.xmax);
    MarkBufferDirty(buffer);
    if (RelationNeedsWAL(relation))
        log_deletion(relation, buffer, record, image);
    END_CRIT_SECTION();

    UnlockReleaseBuffer(buffer);
    ReleaseBuffer(map_page);
}

TM_Result delete_row(Relation relation, ItemPointer place, CommandId command, Snapshot /*snapshot*/,
                     Snapshot /*crosscheck*/, bool /*wait*/, TM_FailureData* failure,
                     bool changes_partition)
{
    if (const TM_Result claim = claim_row(relation, place, command, failure); claim != TM_Ok)
        return claim;

    HeapTuple row = read_row(relation, *place);
    mark_deleted(relation, place, command, changes_partition, old_image(relation, row));
    if (HeapTupleHasExternal(row))
        heap_toast_delete(relation, row, false);
    pgstat_count_heap_delete(relation);
    return TM_Ok;
}

} // namespace

void install_deleting(TableAmRoutine& routine)
{
    routine.tuple_delete = delete_row;
}

} // namespace stand_in
