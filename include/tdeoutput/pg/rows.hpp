// Between the server's tuples and the core's view of a row.
#pragma once

#include "tdeoutput/core/formats/row.hpp"
#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

static_assert(offsetof(HeapTupleHeaderData, t_infomask2) == RowImage::omitted_size);
static_assert(SizeOfHeapHeader == RowImage::fixed_size && MAXIMUM_ALIGNOF == 8);

inline Bytes image_of(HeapTuple tuple)
{
    return bytes_at(tuple->t_data, tuple->t_len).subspan(RowImage::omitted_size);
}

// Allocated in the current memory context.
Columns describe_columns(TupleDesc descriptor);
void free_columns(Columns columns);

struct RowValues {
    Datum* values;
    bool* nulls;
};

// Allocated in the current memory context.
RowValues split_row(HeapTuple tuple, TupleDesc descriptor);

inline varlena* as_varlena(Datum value)
{
    return reinterpret_cast<varlena*>(DatumGetPointer(value));
}

// For the server's sets of columns. `column` counts from 0.
inline bool has_column(const Bitmapset* columns, int column)
{
    return bms_is_member(column + 1 - FirstLowInvalidHeapAttributeNumber, columns);
}

std::optional<varatt_external> as_pointer(const varlena* value);

// The TOAST pointer in that column, if it holds one.
std::optional<varatt_external> pointer_in(const RowValues& row, TupleDesc descriptor, int column);

} // namespace tde::pg
