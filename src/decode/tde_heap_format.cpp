// Opens the rows and TOAST values of tde_heap tables.

#include "tdeoutput/decode/queue.hpp"
#include "tdeoutput/decode/row_change.hpp"
#include "tdeoutput/keys/sealing.hpp"

namespace tde::decode {
namespace {

bool open_row(RowChange& change, HeapTuple& row)
{
    if (row == nullptr)
        return true;
    Stream& stream = change.stream;
    row = keys::open_row(stream.tde_heap_keys, row, CurrentMemoryContext, stream.failure);
    return row != nullptr && check_fit(change, row);
}

// tde_heap logs the whole old row where heap logs only its identity.
HeapTuple identity_of(HeapTuple row, Relation relation, const pg::KeyColumns& key)
{
    if (key.count == 0)
        return row;
    TupleDesc descriptor = RelationGetDescr(relation);
    const pg::RowValues values = pg::split_row(row, descriptor);
    for (int i = 0; i < descriptor->natts; ++i)
        values.nulls[i] |= !key.contains(i + 1);
    return heap_form_tuple(descriptor, values.values, values.nulls);
}

bool open_rows(RowChange& change)
{
    HeapTuple sealed_old_row = change.old_row;
    if (!open_row(change, change.old_row) || !open_row(change, change.new_row))
        return false;
    if (sealed_old_row != nullptr)
        change.old_row = identity_of(
            change.old_row, change.relation,
            change.stream.old_keys.columns_of(key_columns_of(sealed_old_row), change.relation));
    return true;
}

bool open_value(RowChange& change, int /*column*/, const varatt_external& pointer,
                ToastValue& value)
{
    Stream& stream = change.stream;
    const std::optional<std::size_t> size = open_chunks(
        value.stored(), TOAST_MAX_CHUNK_SIZE, pointer.va_valueid,
        [&](ConstBytes context, ConstBytes sealed, std::uint8_t* out) {
            return keys::open(stream.tde_heap_keys, context, sealed, out, stream.failure);
        });
    value.size = size.value_or(0);
    return size.has_value();
}

} // namespace

const RowFormat tde_heap_format{open_rows, open_value};

} // namespace tde::decode
