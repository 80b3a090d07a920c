// The parts of the access method. Each install_ function replaces some of heap's callbacks.
#pragma once

#include "keys.hpp"

namespace stand_in {

inline const TableAmRoutine& heap()
{
    return *GetHeapamTableAmRoutine();
}

// TOAST relations have this access method too, but their tuples are not encrypted as rows.
inline bool holds_chunks(Relation relation)
{
    return relation->rd_rel->relkind == RELKIND_TOASTVALUE;
}

template <typename T>
std::span<T> allocate(std::size_t count)
{
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some arrays hold pointers
    return {static_cast<T*>(palloc0(count * sizeof(T))), count};
}

struct Columns {
    Datum* values;
    bool* nulls;
};

inline Columns split_row(HeapTuple row, TupleDesc descriptor)
{
    const Columns columns{allocate<Datum>(descriptor->natts).data(),
                          allocate<bool>(descriptor->natts).data()};
    heap_deform_tuple(row, descriptor, columns.values, columns.nulls);
    return columns;
}

// A decrypted copy of the row version at `place`.
HeapTuple read_row(Relation relation, const ItemPointerData& place);

// A copy of `row` with large values compressed or stored away, as heap would choose. The values
// of `old_row`, which may be null, that it no longer uses are deleted.
HeapTuple toast_row(Relation relation, HeapTuple row, HeapTuple old_row, int options);

// A row's place is part of its counter block, so it must be known before heap writes the row.
// Between these two calls nobody else puts a row on a page of the relation or vacuums it.
void lock_placement(Relation relation);
void unlock_placement(Relation relation);

// Sets each row's t_self to where heap will put it, given HEAP_INSERT_SKIP_FSM and no bulk state.
// Returns the first page, pinned so that it is not pruned meanwhile.
Buffer predict_places(Relation relation, std::span<HeapTuple> rows, int options);

// The same for the new version of a row that is on `old_page`.
Buffer predict_update_place(Relation relation, Buffer old_page, HeapTuple row);

// Locks a row version, so that changing it neither waits nor fails.
TM_Result claim_row(Relation relation, ItemPointer place, CommandId command,
                    TM_FailureData* failure);

void install_reading(TableAmRoutine& routine);
void install_writing(TableAmRoutine& routine);
void install_deleting(TableAmRoutine& routine);
void install_toast(TableAmRoutine& routine);
void install_maintenance(TableAmRoutine& routine);

} // namespace stand_in
