#include "tdeoutput/decode/replay/row_change.hpp"

#include "tdeoutput/pg/memory.hpp"

namespace tde::decode {
namespace {

Datum indirect_pointer_to(varlena* value)
{
    auto* pointer = pg::allocate<std::uint8_t>(INDIRECT_POINTER_SIZE);
    SET_VARTAG_EXTERNAL(pointer, VARTAG_INDIRECT);
    store(pointer + VARHDRSZ_EXTERNAL, varatt_indirect{value});
    return PointerGetDatum(pointer);
}

// A pointer without a pending value stays, which plugins know as an unchanged value.
bool attach_values(RowChange& change, HeapTuple& tuple, ChunkHeader::Kind kind)
{
    Stream& stream = change.stream;
    RowFormat* format = change.table.format;
    if (tuple == nullptr || !HeapTupleHasExternal(tuple))
        return true;
    TupleDesc descriptor = RelationGetDescr(change.relation);
    const pg::RowValues row = pg::split_row(tuple, descriptor);
    for (int i = 0; i < descriptor->natts; ++i) {
        const std::optional<varatt_external> pointer = pg::pointer_in(row, descriptor, i);
        if (!pointer || TupleDescAttr(descriptor, i)->attisdropped)
            continue;
        ToastValue* value = stream.values.find(kind, pointer->va_valueid);
        if (value == nullptr)
            continue;
        if (!value->is_open && format != nullptr &&
            !format->open_value(change, i, *pointer, *value))
            return false;
        value->is_open = true;
        if (!finish_value(*value, *pointer))
            return stream.failure.set(Cause::row_damaged,
                                      "A TOAST value is not as long as its pointer says.");
        row.values[i] = indirect_pointer_to(value->datum);
        if (format != nullptr) {
            stream.stats.count(SlotStats::toast_values);
            stream.stats.count(SlotStats::bytes_decrypted, value->size);
        }
    }
    tuple = heap_form_tuple(descriptor, row.values, row.nulls);
    return true;
}

} // namespace

bool fits_table(HeapTuple tuple, const Table& table)
{
    const std::optional<RowImage> row = RowImage::parse(pg::image_of(tuple));
    return row && row_is_well_formed(*row, table.columns);
}

bool check_fit(const RowChange& change, HeapTuple tuple)
{
    return fits_table(tuple, change.table) ||
           change.stream.failure.set(Cause::row_damaged,
                                     "The row does not fit the table's columns.");
}

bool finish_value(ToastValue& value, const varatt_external& pointer)
{
    if (value.size != VARATT_EXTERNAL_GET_EXTSIZE(pointer))
        return false;
    if (static_cast<int64>(value.size) < pointer.va_rawsize - VARHDRSZ)
        SET_VARSIZE_COMPRESSED(value.datum, VARHDRSZ + value.size);
    else
        SET_VARSIZE(value.datum, VARHDRSZ + value.size);
    return true;
}

bool open_change(RowChange& change)
{
    RowFormat* format = change.table.format;
    if (format != nullptr && !format->open_rows(change))
        return false;
    Stream& stream = change.stream;
    const auto size_of = [](HeapTuple row) {
        return row != nullptr ? row->t_len - row->t_data->t_hoff : 0;
    };
    const uint64 size = size_of(change.old_row) + size_of(change.new_row);
    if (!stream.values.is_empty() &&
        (!attach_values(change, change.new_row, ChunkHeader::of_new_row) ||
         !attach_values(change, change.old_row, ChunkHeader::of_old_row)))
        return false;
    if (format != nullptr) {
        stream.stats.count(SlotStats::rows_decrypted);
        stream.stats.count(SlotStats::bytes_decrypted, size);
    }
    return true;
}

} // namespace tde::decode
