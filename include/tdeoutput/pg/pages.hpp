// Heap pages, for the little that we do to them ourselves: overwriting bytes where they lie.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "access/generic_xlog.h"
}

namespace tde::pg {

inline void point_at(HeapTupleData& tuple, Page page, OffsetNumber offset)
{
    tuple.t_len = ItemIdGetLength(PageGetItemId(page, offset));
    tuple.t_data =
        reinterpret_cast<HeapTupleHeader>(PageGetItem(page, PageGetItemId(page, offset)));
}

// Every row version, dead ones too.
template <typename Use>
void for_each_tuple(Oid relation, const char* name, BlockNumber block, Page page, const Use& use)
{
    const OffsetNumber last = PageGetMaxOffsetNumber(page);
    for (OffsetNumber offset = FirstOffsetNumber; offset <= last; ++offset) {
        const ItemIdData* item = PageGetItemId(page, offset);
        if (!ItemIdIsNormal(item))
            continue;
        if (ItemIdGetLength(item) < SizeofHeapTupleHeader ||
            ItemIdGetOffset(item) + ItemIdGetLength(item) > BLCKSZ)
            ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                    errmsg("line pointer (%u,%u) of table \"%s\" is damaged", block, offset, name));
        HeapTupleData tuple{};
        ItemPointerSet(&tuple.t_self, block, offset);
        tuple.t_tableOid = relation;
        point_at(tuple, page, offset);
        use(tuple);
    }
}

template <typename Use>
void for_each_tuple(Relation relation, BlockNumber block, Page page, const Use& use)
{
    for_each_tuple(RelationGetRelid(relation), RelationGetRelationName(relation), block, page, use);
}

// `edit(buffer, copy)` changes a copy of the locked page, and returns true to keep that. It must
// move nothing, because others read rows under a pin alone. The whole page is logged, since a delta
// would not allow for a standby's other hint bits. Its free space becomes zeros.
template <typename Edit>
bool edit_page(Relation relation, BlockNumber block, BufferAccessStrategy strategy,
               const Edit& edit)
{
    const Buffer buffer = ReadBufferExtended(relation, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
    LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
    GenericXLogState* log = GenericXLogStart(relation);
    Page copy = GenericXLogRegisterBuffer(log, buffer, GENERIC_XLOG_FULL_IMAGE);
    const bool is_changed = !PageIsNew(copy) && edit(buffer, copy);
    if (is_changed)
        GenericXLogFinish(log);
    else
        GenericXLogAbort(log);
    UnlockReleaseBuffer(buffer);
    return is_changed;
}

// The page that a system scan's current row is on.
inline Buffer buffer_of(SysScanDesc scan)
{
    return reinterpret_cast<BufferHeapTupleTableSlot*>(scan->slot)->buffer;
}

} // namespace tde::pg
