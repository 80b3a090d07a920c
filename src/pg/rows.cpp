#include "tdeoutput/pg/rows.hpp"

#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::pg {
namespace {

ConstBytes unstored_default(TupleDesc descriptor, int column)
{
    const Form_pg_attribute attribute = TupleDescAttr(descriptor, column);
    if (!attribute->atthasmissing || attribute->attlen <= 0)
        return {};
    bool is_null = true;
    const Datum value = getmissingattr(descriptor, column + 1, &is_null);
    if (is_null)
        return {};
    void* stored = palloc(attribute->attlen);
    if (attribute->attbyval)
        store_att_byval(stored, value, attribute->attlen);
    else
        memcpy(stored, DatumGetPointer(value), attribute->attlen);
    return bytes_at(stored, attribute->attlen);
}

} // namespace

Columns describe_columns(TupleDesc descriptor)
{
    auto* columns = allocate<Column>(descriptor->natts);
    for (int i = 0; i < descriptor->natts; ++i) {
        const Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
        columns[i] = {attribute->attlen,
                      static_cast<std::uint8_t>(att_align_nominal(1, attribute->attalign)),
                      !is_never_stored_as_null(descriptor, i), unstored_default(descriptor, i)};
    }
    return {columns, static_cast<std::size_t>(descriptor->natts)};
}

void free_columns(Columns columns)
{
    for (const Column& column : columns)
        if (!column.unstored_default.empty())
            pfree(const_cast<std::uint8_t*>(column.unstored_default.data()));
    pfree(const_cast<Column*>(columns.data()));
}

RowValues split_row(HeapTuple tuple, TupleDesc descriptor)
{
    const RowValues row{allocate<Datum>(descriptor->natts), allocate<bool>(descriptor->natts)};
    heap_deform_tuple(tuple, descriptor, row.values, row.nulls);
    return row;
}

std::optional<varatt_external> pointer_in(const RowValues& row, TupleDesc descriptor, int column)
{
    if (row.nulls[column] || TupleDescAttr(descriptor, column)->attlen != -1)
        return std::nullopt;
    return as_pointer(as_varlena(row.values[column]));
}

std::optional<varatt_external> as_pointer(const varlena* value)
{
    if (!VARATT_IS_EXTERNAL_ONDISK(value))
        return std::nullopt;
    return load<varatt_external>(reinterpret_cast<const std::uint8_t*>(value) + VARHDRSZ_EXTERNAL);
}

} // namespace tde::pg
