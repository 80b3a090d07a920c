#include "tdeoutput/statistics/catalog_rows.hpp"

#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/indexing.h"
#include "catalog/pg_statistic_ext.h"
#include "funcapi.h"
#include "utils/array.h"
}

namespace tde::statistics {
namespace {

const FormData_pg_statistic& fixed_part(HeapTuple tuple)
{
    return *reinterpret_cast<const FormData_pg_statistic*>(GETSTRUCT(tuple));
}

const FormData_pg_statistic_ext_data& fixed_extended_part(HeapTuple tuple)
{
    return *reinterpret_cast<const FormData_pg_statistic_ext_data*>(GETSTRUCT(tuple));
}

template <std::size_t count>
struct Fields {
    void set(int number, std::optional<Datum> value)
    {
        values[number - 1] = value.value_or(0);
        nulls[number - 1] = !value;
    }

    Row row(Catalog catalog)
    {
        Relation relation = table_open(oid_of(catalog), AccessShareLock);
        HeapTuple tuple = heap_form_tuple(RelationGetDescr(relation), values.data(), nulls.data());
        table_close(relation, AccessShareLock);
        return {catalog, tuple};
    }

    std::array<Datum, count> values{};
    std::array<bool, count> nulls{};
};

List* tuples_in(Datum array)
{
    List* tuples = NIL;
    ArrayIterator elements = array_create_iterator(DatumGetArrayTypeP(array), 0, nullptr);
    Datum element = 0;
    for (bool is_null = false; array_iterate(elements, &element, &is_null);) {
        HeapTuple tuple = nullptr;
        if (!is_null) {
            tuple = pg::allocate<HeapTupleData>();
            tuple->t_data = DatumGetHeapTupleHeader(element);
            tuple->t_len = HeapTupleHeaderGetDatumLength(tuple->t_data);
        }
        tuples = lappend(tuples, tuple);
    }
    return tuples;
}

Datum array_of(const List* tuples)
{
    Relation catalog = table_open(StatisticRelationId, AccessShareLock);
    ArrayBuildState* array = nullptr;
    for (int i = 0; i < list_length(tuples); ++i) {
        auto* tuple = static_cast<HeapTuple>(list_nth(tuples, i));
        const Datum element =
            tuple != nullptr ? heap_copy_tuple_as_datum(tuple, RelationGetDescr(catalog)) : 0;
        array = accumArrayResult(array, element, tuple == nullptr, catalog->rd_rel->reltype,
                                 CurrentMemoryContext);
    }
    table_close(catalog, AccessShareLock);
    return makeArrayResult(array, CurrentMemoryContext);
}

List* append_rows(List* rows, Catalog catalog, Oid subject)
{
    const Oid index = catalog == Catalog::columns ? StatisticRelidAttnumInhIndexId
                                                  : StatisticExtDataStxoidInhIndexId;
    std::array<ScanKeyData, 2> keys;
    pg::set_scan_keys(keys, {{1, subject}});
    Relation relation = table_open(oid_of(catalog), AccessShareLock);
    SysScanDesc scan = systable_beginscan(relation, index, true, nullptr, 1, keys.data());
    while (HeapTuple tuple = systable_getnext(scan))
        rows = lappend(rows, new (pg::allocate<Row>()) Row{
                                 catalog, toast_flatten_tuple(tuple, RelationGetDescr(relation))});
    systable_endscan(scan);
    table_close(relation, AccessShareLock);
    return rows;
}

} // namespace

Oid Row::subject() const
{
    return catalog == Catalog::columns ? fixed_part(tuple).starelid
                                       : fixed_extended_part(tuple).stxoid;
}

AttrNumber Row::column() const
{
    return catalog == Catalog::columns ? fixed_part(tuple).staattnum : AttrNumber{0};
}

bool Row::is_inherited() const
{
    return catalog == Catalog::columns ? fixed_part(tuple).stainherit
                                       : fixed_extended_part(tuple).stxdinherit;
}

Oid Row::table() const
{
    if (catalog == Catalog::extended)
        return GetSysCacheOid1(STATEXTOID, Anum_pg_statistic_ext_stxrelid,
                               ObjectIdGetDatum(subject()));
    const char kind = get_rel_relkind(subject());
    if (kind == RELKIND_INDEX || kind == RELKIND_PARTITIONED_INDEX)
        return IndexGetRelation(subject(), /*missing_ok=*/true);
    return kind != '\0' ? subject() : InvalidOid;
}

std::optional<Datum> Row::field(int number) const
{
    bool is_null = false;
    const Datum value =
        SysCacheGetAttr(catalog == Catalog::columns ? STATRELATTINH : STATEXTDATASTXOID, tuple,
                        static_cast<AttrNumber>(number), &is_null);
    return is_null ? std::nullopt : std::optional(value);
}

ColumnStatistics ColumnStatistics::of(HeapTuple tuple)
{
    const Row row{Catalog::columns, tuple};
    const FormData_pg_statistic& fixed = fixed_part(tuple);
    ColumnStatistics result{fixed.starelid,    fixed.staattnum, fixed.stainherit,
                            fixed.stanullfrac, fixed.stawidth,  fixed.stadistinct};
    for (int i = 0; i < STATISTIC_NUM_SLOTS; ++i)
        result.slots[i] = {DatumGetInt16(row.field(Anum_pg_statistic_stakind1 + i).value_or(0)),
                           DatumGetObjectId(row.field(Anum_pg_statistic_staop1 + i).value_or(0)),
                           DatumGetObjectId(row.field(Anum_pg_statistic_stacoll1 + i).value_or(0)),
                           row.field(Anum_pg_statistic_stanumbers1 + i),
                           row.field(Anum_pg_statistic_stavalues1 + i)};
    return result;
}

Row ColumnStatistics::row() const
{
    Fields<Natts_pg_statistic> fields;
    fields.set(Anum_pg_statistic_starelid, ObjectIdGetDatum(relation));
    fields.set(Anum_pg_statistic_staattnum, Int16GetDatum(column));
    fields.set(Anum_pg_statistic_stainherit, BoolGetDatum(is_inherited));
    fields.set(Anum_pg_statistic_stanullfrac, Float4GetDatum(null_fraction));
    fields.set(Anum_pg_statistic_stawidth, Int32GetDatum(width));
    fields.set(Anum_pg_statistic_stadistinct, Float4GetDatum(distinct));
    for (int i = 0; i < STATISTIC_NUM_SLOTS; ++i) {
        fields.set(Anum_pg_statistic_stakind1 + i, Int16GetDatum(slots[i].kind));
        fields.set(Anum_pg_statistic_staop1 + i, ObjectIdGetDatum(slots[i].operator_id));
        fields.set(Anum_pg_statistic_stacoll1 + i, ObjectIdGetDatum(slots[i].collation));
        fields.set(Anum_pg_statistic_stanumbers1 + i, slots[i].numbers);
        fields.set(Anum_pg_statistic_stavalues1 + i, slots[i].values);
    }
    return fields.row(Catalog::columns);
}

void ColumnStatistics::set(const Slot& slot)
{
    auto* place = std::ranges::find(slots, slot.kind, &Slot::kind);
    if (place == slots.end())
        place = std::ranges::find(slots, 0, &Slot::kind);
    if (place == slots.end())
        ereport(
            ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
            errmsg("a column cannot have more than %d kinds of statistics", STATISTIC_NUM_SLOTS));
    *place = slot;
}

ExtendedStatistics ExtendedStatistics::of(HeapTuple tuple)
{
    const Row row{Catalog::extended, tuple};
    const std::optional<Datum> expressions = row.field(Anum_pg_statistic_ext_data_stxdexpr);
    return {row.subject(),
            row.is_inherited(),
            row.field(Anum_pg_statistic_ext_data_stxdndistinct),
            row.field(Anum_pg_statistic_ext_data_stxddependencies),
            row.field(Anum_pg_statistic_ext_data_stxdmcv),
            expressions ? tuples_in(*expressions) : NIL};
}

Row ExtendedStatistics::row() const
{
    Fields<Natts_pg_statistic_ext_data> fields;
    fields.set(Anum_pg_statistic_ext_data_stxoid, ObjectIdGetDatum(object));
    fields.set(Anum_pg_statistic_ext_data_stxdinherit, BoolGetDatum(is_inherited));
    fields.set(Anum_pg_statistic_ext_data_stxdndistinct, distinct);
    fields.set(Anum_pg_statistic_ext_data_stxddependencies, dependencies);
    fields.set(Anum_pg_statistic_ext_data_stxdmcv, common_values);
    fields.set(Anum_pg_statistic_ext_data_stxdexpr,
               expressions != NIL ? std::optional(array_of(expressions)) : std::nullopt);
    return fields.row(Catalog::extended);
}

std::optional<Row> find_row(Catalog catalog, Oid subject, AttrNumber column, bool is_inherited)
{
    HeapTuple tuple = catalog == Catalog::columns
                          ? SearchSysCacheCopy3(STATRELATTINH, ObjectIdGetDatum(subject),
                                                Int16GetDatum(column), BoolGetDatum(is_inherited))
                          : SearchSysCacheCopy2(STATEXTDATASTXOID, ObjectIdGetDatum(subject),
                                                BoolGetDatum(is_inherited));
    return tuple != nullptr ? std::optional(Row{catalog, tuple}) : std::nullopt;
}

List* rows_of(Relation table)
{
    List* rows = NIL;
    const ListCell* cell = nullptr;
    const List* relations = lcons_oid(RelationGetRelid(table), RelationGetIndexList(table));
    foreach (cell, relations)
        rows = append_rows(rows, Catalog::columns, lfirst_oid(cell));
    const List* objects = RelationGetStatExtList(table);
    foreach (cell, objects)
        rows = append_rows(rows, Catalog::extended, lfirst_oid(cell));
    return rows;
}

void store_row(Row row)
{
    // The lock comes first: a rewrite of the catalog moves the old row.
    Relation catalog = table_open(oid_of(row.catalog), RowExclusiveLock);
    if (const auto old = find_row(row.catalog, row.subject(), row.column(), row.is_inherited()))
        CatalogTupleUpdate(catalog, &old->tuple->t_self, row.tuple);
    else
        CatalogTupleInsert(catalog, row.tuple);
    table_close(catalog, RowExclusiveLock);
    CommandCounterIncrement();
}

} // namespace tde::statistics
