#include "tdeoutput/statistics/sealed_rows.hpp"

#include "tdeoutput/core/formats/envelope_chain.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/rows.hpp"

extern "C" {
#include "catalog/pg_inherits.h"
#include "statistics/extended_stats_internal.h"
#include "utils/array.h"
}

namespace tde::statistics {
namespace {

// Not the subject's OID: REINDEX CONCURRENTLY copies a row to another.
envelope_chain::Label label_of(Row row)
{
    envelope_chain::Label label{};
    store(label.data(), static_cast<std::uint16_t>(row.catalog));
    store(&label[2], row.column());
    label[4] = row.is_inherited() ? 1 : 0;
    return label;
}

bool has_sealed_slot(HeapTuple tuple)
{
    return tuple != nullptr &&
           reinterpret_cast<Form_pg_statistic>(GETSTRUCT(tuple))->stakind1 == sealed_kind;
}

// The row of pg_statistic that has the envelope, or null. For extended statistics it follows those
// of the expressions.
HeapTuple carrier_in(Row row)
{
    HeapTuple tuple = row.tuple;
    if (row.catalog == Catalog::extended) {
        const List* expressions = ExtendedStatistics::of(tuple).expressions;
        tuple = expressions != NIL ? static_cast<HeapTuple>(llast(expressions)) : nullptr;
    }
    return has_sealed_slot(tuple) ? tuple : nullptr;
}

Slot sealed_slot(Row real, KeyId key)
{
    const ConstBytes plain = pg::image_of(real.tuple);
    const std::size_t size = VARHDRSZ + envelope_chain::sealed_size(plain.size());
    auto* chain = static_cast<bytea*>(palloc(size));
    SET_VARSIZE(chain, size);
    const envelope_chain::Label label = label_of(real);
    Failure failure;
    Gcm* cipher = keys::KeyCache::of_backend().find(key, failure);
    if (cipher == nullptr || !attempt(failure, [&] {
            envelope_chain::seal(*cipher, key, label, plain,
                                 reinterpret_cast<std::uint8_t*>(VARDATA(chain)));
        }))
        pg::raise(failure, "could not encrypt statistics");
    Datum element = PointerGetDatum(chain);
    return {.kind = sealed_kind,
            .values = PointerGetDatum(construct_array(&element, 1, BYTEAOID, -1, false, 'i'))};
}

// Empty unless the array is as sealed_slot makes it.
ConstBytes chain_in(const ArrayType* array)
{
    const std::size_t start = ARR_OVERHEAD_NONULLS(1) + VARHDRSZ;
    if (ARR_ELEMTYPE(array) != BYTEAOID || ARR_NDIM(array) != 1 || ARR_HASNULL(array) ||
        VARSIZE(array) < start)
        return {};
    const ConstBytes rest = bytes_at(array, VARSIZE(array)).subspan(start);
    const std::size_t size = VARSIZE(rest.data() - VARHDRSZ) - VARHDRSZ;
    return size <= rest.size() ? rest.first(size) : ConstBytes{};
}

// Leaves the first slot free.
ColumnStatistics readable_part(HeapTuple tuple)
{
    ColumnStatistics result = ColumnStatistics::of(tuple);
    const auto slots = std::exchange(result.slots, {});
    for (const Slot& slot : slots)
        if (slot.kind == STATISTIC_KIND_CORRELATION && !slot.values)
            result.slots[1] = slot;
    return result;
}

// The planner plans with a list of common values only if the stored row has one, and fails if it
// then finds none. This one has a single item of NULLs, which never occurs.
Datum stand_in_for(Datum common_values)
{
    MCVList* list = statext_mcv_deserialize(DatumGetByteaP(common_values));
    list->nitems = 1;
    list->items[0].frequency = list->items[0].base_frequency = 0;
    auto** columns = pg::allocate<VacAttrStats*>(list->ndimensions);
    for (int i = 0; i < list->ndimensions; ++i) {
        list->items[0].isnull[i] = true;
        columns[i] = pg::allocate<VacAttrStats>();
        columns[i]->attrtypid = list->types[i];
        FormData_pg_type* type = columns[i]->attrtype = pg::allocate<FormData_pg_type>();
        get_typlenbyval(list->types[i], &type->typlen, &type->typbyval);
    }
    return PointerGetDatum(statext_mcv_serialize(list, columns));
}

List* readable_parts(const List* expressions)
{
    List* result = NIL;
    const ListCell* cell = nullptr;
    foreach (cell, expressions)
        if (auto* tuple = static_cast<HeapTuple>(lfirst(cell)); tuple == nullptr)
            result = lappend(result, ColumnStatistics{}.row().tuple);
        else if (!has_sealed_slot(tuple))
            result = lappend(result, readable_part(tuple).row().tuple);
    return result;
}

bool has_plain_slot(HeapTuple tuple)
{
    return tuple != nullptr &&
           std::ranges::any_of(ColumnStatistics::of(tuple).slots, [](const Slot& slot) {
               return slot.values && slot.kind != sealed_kind;
           });
}

} // namespace

bool is_sealed(Row row)
{
    return carrier_in(row) != nullptr;
}

bool has_plain_values(Row row)
{
    if (row.catalog == Catalog::columns)
        return has_plain_slot(row.tuple);
    if (is_sealed(row))
        return false;
    const auto extended = ExtendedStatistics::of(row.tuple);
    const ListCell* cell = nullptr;
    foreach (cell, extended.expressions)
        if (has_plain_slot(static_cast<HeapTuple>(lfirst(cell))))
            return true;
    return extended.common_values.has_value();
}

bool must_be_sealed(Oid table, bool is_inherited)
{
    if (!is_inherited || !OidIsValid(table))
        return keys::is_tde_heap_table(table);
    const List* members = find_all_inheritors(table, NoLock, nullptr);
    const ListCell* cell = nullptr;
    foreach (cell, members)
        if (keys::is_tde_heap_table(lfirst_oid(cell)))
            return true;
    return false;
}

Row seal(Row real, KeyId key)
{
    if (real.catalog == Catalog::columns) {
        ColumnStatistics stored = readable_part(real.tuple);
        stored.slots[0] = sealed_slot(real, key);
        return stored.row();
    }
    auto stored = ExtendedStatistics::of(real.tuple);
    if (!stored.common_values && stored.expressions == NIL)
        return real;
    if (stored.common_values)
        stored.common_values = stand_in_for(*stored.common_values);
    const ColumnStatistics carrier{.slots = {sealed_slot(real, key)}};
    stored.expressions = lappend(readable_parts(stored.expressions), carrier.row().tuple);
    return stored.row();
}

std::optional<Row> open(Row stored)
{
    HeapTuple carrier = carrier_in(stored);
    const std::optional<Datum> slot =
        carrier != nullptr ? Row{Catalog::columns, carrier}.field(Anum_pg_statistic_stavalues1)
                           : std::nullopt;
    const ConstBytes chain = slot ? chain_in(DatumGetArrayTypeP(*slot)) : ConstBytes{};
    const std::optional<Envelope> first = Envelope::parse(chain);
    const std::optional<std::size_t> size = envelope_chain::plain_size(chain.size());
    if (!first || !size)
        return std::nullopt;
    Failure failure;
    Gcm* cipher = find_cipher(first->key_id(), failure);
    if (cipher == nullptr)
        return std::nullopt;

    HeapTuple real = pg::allocate_tuple(CurrentMemoryContext, RowImage::omitted_size + *size);
    memset(real->t_data, 0, RowImage::omitted_size);
    const envelope_chain::Label label = label_of(stored);
    bool is_authentic = false;
    attempt(failure, [&] {
        is_authentic = envelope_chain::open(*cipher, label, chain, pg::image_of(real).data());
    });
    if (!is_authentic)
        return std::nullopt;
    if (stored.catalog == Catalog::columns)
        reinterpret_cast<Form_pg_statistic>(GETSTRUCT(real))->starelid = stored.subject();
    return Row{stored.catalog, real};
}

Row without_values(Row row)
{
    if (row.catalog == Catalog::columns)
        return readable_part(row.tuple).row();
    auto result = ExtendedStatistics::of(row.tuple);
    result.common_values.reset();
    result.expressions = readable_parts(result.expressions);
    return result.row();
}

} // namespace tde::statistics
