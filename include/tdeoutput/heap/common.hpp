// What the parts of the access method share.
#pragma once

#include "tdeoutput/pg/rows.hpp"
#include "tdeoutput/sealed/sealing.hpp"

namespace tde::heap {

// heap's own callbacks, which write every page and every WAL record for us.
inline const TableAmRoutine& plain_heap()
{
    return *GetHeapamTableAmRoutine();
}

// A TOAST table has this access method too, but its rows are ordinary: only each chunk is sealed.
inline bool is_toast(Relation relation)
{
    return relation->rd_rel->relkind == RELKIND_TOASTVALUE;
}

// For an open table, with no look-up.
bool is_encrypted(Relation table);

// Each part fills in the callbacks that it replaces.
void add_reading(TableAmRoutine& routine);
void add_writing(TableAmRoutine& routine);
void add_toast_reading(TableAmRoutine& routine);
void add_index_builds(TableAmRoutine& routine);
void add_rewriting(TableAmRoutine& routine);

// A row version on its page, which the holder keeps pinned and share-locked.
struct LockedRow {
    LockedRow(Relation relation, ItemPointerData position);
    void release() const { UnlockReleaseBuffer(buffer); }

    Buffer buffer;
    HeapTupleData tuple{};
};

// Null with `failure` set. The caller holds no buffer lock, since a key may have to be read.
HeapTuple open_pinned_row(Relation relation, const HeapTupleData& stored, MemoryContext memory,
                          Failure& failure);

// The real row at that position, whatever its visibility, in the current memory context.
HeapTuple read_row(Relation relation, ItemPointerData position);

} // namespace tde::heap
