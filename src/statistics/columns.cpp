#include "tdeoutput/statistics/columns.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "executor/executor.h"
#include "utils/array.h"
#include "utils/datum.h"
}

namespace tde::statistics {
namespace {

struct ValueType {
    Oid type;
    int32 modifier;
    Oid collation;
};

ValueType type_of(Node* expression)
{
    return {exprType(expression), exprTypmod(expression), exprCollation(expression)};
}

VacAttrStats* prepare(ValueType type, const FormData_pg_attribute* column, int target)
{
    if (target == 0)
        return nullptr;
    HeapTuple type_row = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type.type));
    if (type_row == nullptr)
        elog(ERROR, "cache lookup failed for type %u", type.type);

    auto* stats = pg::allocate<VacAttrStats>();
    stats->attrtypid = type.type;
    stats->attrtypmod = type.modifier;
    stats->attrcollid = type.collation;
    stats->attrtype = reinterpret_cast<Form_pg_type>(GETSTRUCT(type_row));
    stats->anl_context = CurrentMemoryContext;
    stats->tupattnum = column != nullptr ? column->attnum : InvalidAttrNumber;
    pg::set_statistics_target(*stats, column, target);
    std::ranges::fill(stats->statypid, type.type);
    std::ranges::fill(stats->statyplen, stats->attrtype->typlen);
    std::ranges::fill(stats->statypbyval, stats->attrtype->typbyval);
    std::ranges::fill(stats->statypalign, stats->attrtype->typalign);

    const Oid own_routine = stats->attrtype->typanalyze;
    const bool is_wanted = OidIsValid(own_routine)
                               ? DatumGetBool(OidFunctionCall1(own_routine, PointerGetDatum(stats)))
                               : std_typanalyze(stats);
    return is_wanted && stats->compute_stats != nullptr && stats->minrows > 0 ? stats : nullptr;
}

Values allocate_values(std::size_t count)
{
    return {pg::allocate<Datum>(count), pg::allocate<bool>(count), static_cast<int>(count)};
}

// Calls `use(row number, context)` with each row as the context's scan tuple.
template <typename Use>
void for_each_row(EState* executor, Relation table, std::span<HeapTuple> rows, const Use& use)
{
    ExprContext* context = GetPerTupleExprContext(executor);
    context->ecxt_scantuple = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple);
    for (std::size_t i = 0; i < rows.size(); ++i) {
        pg::analyze_delay_point();
        ResetExprContext(context);
        ExecStoreHeapTuple(rows[i], context->ecxt_scantuple, false);
        use(i, context);
    }
    ExecDropSingleTupleTableSlot(context->ecxt_scantuple);
    FreeExecutorState(executor);
}

Slot slot_of(const VacAttrStats& stats, int i)
{
    Slot slot{stats.stakind[i], stats.staop[i], stats.stacoll[i]};
    if (const int count = stats.numnumbers[i]; count > 0) {
        auto* numbers = pg::allocate<Datum>(count);
        std::transform(stats.stanumbers[i], stats.stanumbers[i] + count, numbers, Float4GetDatum);
        slot.numbers = PointerGetDatum(
            construct_array(numbers, count, FLOAT4OID, sizeof(float4), true, TYPALIGN_INT));
    }
    if (stats.numvalues[i] > 0)
        slot.values = PointerGetDatum(construct_array(stats.stavalues[i], stats.numvalues[i],
                                                      stats.statypid[i], stats.statyplen[i],
                                                      stats.statypbyval[i], stats.statypalign[i]));
    return slot;
}

} // namespace

int target_in(int cache, HeapTuple row, AttrNumber field)
{
    bool is_null = false;
    const Datum target = SysCacheGetAttr(cache, row, field, &is_null);
    return is_null ? -1 : DatumGetInt16(target);
}

int target_of(Oid relation, AttrNumber column)
{
    HeapTuple row = SearchSysCache2(ATTNUM, ObjectIdGetDatum(relation), Int16GetDatum(column));
    if (row == nullptr)
        elog(ERROR, "cache lookup failed for attribute %d of relation %u", column, relation);
    const int target = target_in(ATTNUM, row, Anum_pg_attribute_attstattarget);
    ReleaseSysCache(row);
    return target;
}

VacAttrStats* prepare_column(Relation relation, AttrNumber column, Node* expression)
{
    const FormData_pg_attribute* attribute = TupleDescAttr(RelationGetDescr(relation), column - 1);
    if (attribute->attisdropped || pg::is_virtual(*attribute))
        return nullptr;
    ValueType type{attribute->atttypid, attribute->atttypmod, attribute->attcollation};
    if (expression != nullptr) {
        // The index's column has the type that its operator class stores.
        type = type_of(expression);
        if (OidIsValid(relation->rd_indcollation[column - 1]))
            type.collation = relation->rd_indcollation[column - 1];
    }
    return prepare(type, attribute, target_of(RelationGetRelid(relation), column));
}

VacAttrStats* prepare_expression(Node* expression, int target)
{
    return prepare(type_of(expression), nullptr, target);
}

Values values_of(Relation table, AttrNumber column, std::span<HeapTuple> rows)
{
    const Values result = allocate_values(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i)
        result.values[i] = heap_getattr(rows[i], column, RelationGetDescr(table), &result.nulls[i]);
    return result;
}

Values evaluate(Relation table, Node* expression, std::span<HeapTuple> rows)
{
    int16 length = 0;
    bool is_by_value = false;
    get_typlenbyval(exprType(expression), &length, &is_by_value);
    const Values result = allocate_values(rows.size());
    EState* executor = CreateExecutorState();
    ExprState* state = ExecPrepareExpr(reinterpret_cast<Expr*>(expression), executor);
    for_each_row(executor, table, rows, [&](std::size_t i, ExprContext* context) {
        const Datum value = ExecEvalExprSwitchContext(state, context, &result.nulls[i]);
        if (!result.nulls[i])
            result.values[i] = datumCopy(value, is_by_value, length);
    });
    return result;
}

std::span<HeapTuple> rows_that_pass(Relation table, List* predicate, std::span<HeapTuple> rows)
{
    auto* passing = pg::allocate<HeapTuple>(rows.size());
    std::size_t count = 0;
    EState* executor = CreateExecutorState();
    ExprState* state = ExecPrepareQual(predicate, executor);
    for_each_row(executor, table, rows, [&](std::size_t i, ExprContext* context) {
        if (ExecQual(state, context))
            passing[count++] = rows[i];
    });
    return {passing, count};
}

std::optional<ColumnStatistics> compute(VacAttrStats& column, Values values, double total_rows)
{
    column.anl_context = CurrentMemoryContext;
    column.exprvals = values.values;
    column.exprnulls = values.nulls;
    column.rowstride = 1;
    const auto fetch = [](VacAttrStats* stats, int row, bool* is_null) {
        *is_null = stats->exprnulls[row];
        return stats->exprvals[row];
    };
    column.compute_stats(&column, fetch, values.count, total_rows);
    if (!column.stats_valid)
        return std::nullopt;

    ColumnStatistics result{.column = static_cast<AttrNumber>(column.tupattnum),
                            .null_fraction = column.stanullfrac,
                            .width = column.stawidth,
                            .distinct = column.stadistinct};
    for (int i = 0; i < STATISTIC_NUM_SLOTS; ++i)
        result.slots[i] = slot_of(column, i);
    return result;
}

} // namespace tde::statistics
