#include "tdeoutput/statistics/extended.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/pg_statistic_ext.h"
#include "optimizer/optimizer.h"
#include "postmaster/autovacuum.h"
#include "statistics/extended_stats_internal.h"
#include "utils/array.h"
}

namespace tde::statistics {
namespace {

// What the server's standard routine asks for.
constexpr int rows_per_target = 300;

struct Definition {
    [[nodiscard]] bool has(char kind) const { return kinds.find(kind) != std::string_view::npos; }

    const FormData_pg_statistic_ext* row;
    std::span<const int16> columns;
    List* expressions;
    std::string_view kinds;
    int target;
};

Definition read_definition(Relation table, Oid object)
{
    HeapTuple tuple = SearchSysCacheCopy1(STATEXTOID, ObjectIdGetDatum(object));
    if (tuple == nullptr)
        elog(ERROR, "cache lookup failed for statistics object %u", object);
    const auto* row = reinterpret_cast<const FormData_pg_statistic_ext*>(GETSTRUCT(tuple));
    bool is_null = false;
    const ArrayType* kinds = DatumGetArrayTypeP(
        SysCacheGetAttr(STATEXTOID, tuple, Anum_pg_statistic_ext_stxkind, &is_null));
    Definition result{row, std::span(&row->stxkeys.values[0], row->stxkeys.dim1), NIL,
                      std::string_view(ARR_DATA_PTR(kinds), ARR_DIMS(kinds)[0]),
                      target_in(STATEXTOID, tuple, Anum_pg_statistic_ext_stxstattarget)};

    const Datum trees =
        SysCacheGetAttr(STATEXTOID, tuple, Anum_pg_statistic_ext_stxexprs, &is_null);
    if (!is_null)
        result.expressions = reinterpret_cast<List*>(eval_const_expressions(
            nullptr, static_cast<Node*>(stringToNode(TextDatumGetCString(trees)))));

    // Without a target of its own, it has the highest of its columns'.
    if (result.target < 0)
        for (const int16 column : result.columns) {
            const int target = target_of(RelationGetRelid(table), column);
            result.target =
                std::max(result.target, target < 0 ? default_statistics_target : target);
        }
    if (result.target < 0)
        result.target = default_statistics_target;
    return result;
}

VacAttrStats* find_column(const List* columns, AttrNumber number)
{
    const ListCell* cell = nullptr;
    foreach (cell, columns)
        if (auto* column = static_cast<VacAttrStats*>(lfirst(cell)); column->tupattnum == number)
            return column;
    return nullptr;
}

bool is_covered(const Definition& definition, const List* columns)
{
    return std::ranges::all_of(definition.columns, [&](AttrNumber number) {
        return find_column(columns, number) != nullptr;
    });
}

// The columns come first, and then the expressions, which are numbered from -1 downwards.
std::optional<StatsBuildData> gather(Relation table, const Definition& definition,
                                     const List* columns, std::span<HeapTuple> rows)
{
    const std::size_t count = definition.columns.size() + list_length(definition.expressions);
    StatsBuildData data{static_cast<int>(rows.size()),   0,
                        pg::allocate<AttrNumber>(count), pg::allocate<VacAttrStats*>(count),
                        pg::allocate<Datum*>(count),     pg::allocate<bool*>(count)};
    const auto add = [&](int number, VacAttrStats* stats, Values values) {
        const int i = data.nattnums++;
        data.attnums[i] = static_cast<AttrNumber>(number);
        data.stats[i] = stats;
        data.values[i] = values.values;
        data.nulls[i] = values.nulls;
    };
    for (const AttrNumber number : definition.columns)
        add(number, find_column(columns, number), values_of(table, number, rows));
    for (int i = 0; i < list_length(definition.expressions); ++i) {
        auto* expression = static_cast<Node*>(list_nth(definition.expressions, i));
        VacAttrStats* stats = prepare_expression(expression, definition.target);
        if (stats == nullptr)
            return std::nullopt;
        add(-1 - i, stats, evaluate(table, expression, rows));
    }
    return data;
}

List* compute_expressions(const StatsBuildData& data)
{
    List* tuples = NIL;
    for (int i = 0; i < data.nattnums; ++i) {
        if (data.attnums[i] > 0)
            continue;
        // The server too takes the sample for the whole table here.
        const std::optional<ColumnStatistics> computed =
            compute(*data.stats[i], {data.values[i], data.nulls[i], data.numrows}, data.numrows);
        tuples = lappend(tuples, computed.value_or(ColumnStatistics{}).row().tuple);
    }
    return tuples;
}

} // namespace

int sample_size_for(Relation table, const List* objects, const List* columns)
{
    int target = 0;
    const ListCell* cell = nullptr;
    foreach (cell, objects)
        if (const Definition definition = read_definition(table, lfirst_oid(cell));
            is_covered(definition, columns))
            target = std::max(target, definition.target);
    return target * rows_per_target;
}

std::optional<ExtendedStatistics> compute_extended(Relation table, Oid object, const List* columns,
                                                   const Sample& sample)
{
    const Definition definition = read_definition(table, object);
    if (!is_covered(definition, columns)) {
        if (MyBackendType != B_AUTOVAC_WORKER)
            ereport(WARNING, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
                    errmsg("statistics object \"%s.%s\" could not be computed for relation \"%s\"",
                           get_namespace_name(definition.row->stxnamespace),
                           NameStr(definition.row->stxname), pg::qualified_name(table)));
        return std::nullopt;
    }
    std::optional<StatsBuildData> data =
        definition.target > 0 ? gather(table, definition, columns, sample.rows) : std::nullopt;
    if (!data)
        return std::nullopt;

    ExtendedStatistics result{.object = object};
    if (definition.has(STATS_EXT_NDISTINCT))
        result.distinct = PointerGetDatum(
            statext_ndistinct_serialize(statext_ndistinct_build(sample.total_rows, &*data)));
    if (definition.has(STATS_EXT_DEPENDENCIES))
        if (MVDependencies* dependencies = statext_dependencies_build(&*data))
            result.dependencies = PointerGetDatum(statext_dependencies_serialize(dependencies));
    if (definition.has(STATS_EXT_MCV))
        if (MCVList* list = statext_mcv_build(&*data, sample.total_rows, definition.target))
            result.common_values = PointerGetDatum(statext_mcv_serialize(list, data->stats));
    if (definition.has(STATS_EXT_EXPRESSIONS))
        result.expressions = compute_expressions(*data);
    return result;
}

} // namespace tde::statistics
