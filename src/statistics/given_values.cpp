#include "tdeoutput/statistics/given_values.hpp"

extern "C" {
#include "access/relation.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_operator.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/typcache.h"
}

namespace tde::statistics {
namespace {

struct Kind {
    int16 number;
    const char* values;
    const char* numbers; // null if it has none
};

constexpr std::array kinds{
    Kind{STATISTIC_KIND_MCV, "most_common_vals", "most_common_freqs"},
    Kind{STATISTIC_KIND_HISTOGRAM, "histogram_bounds", nullptr},
    Kind{STATISTIC_KIND_MCELEM, "most_common_elems", "most_common_elem_freqs"},
    Kind{STATISTIC_KIND_BOUNDS_HISTOGRAM, "range_bounds_histogram", nullptr},
    Kind{STATISTIC_KIND_RANGE_LENGTH_HISTOGRAM, "range_length_histogram", "range_empty_frac"},
};

struct ValueType {
    Oid type;
    int32 modifier;
    Oid collation;
};

ValueType type_of(Oid relation_id, AttrNumber column)
{
    ValueType result{};
    get_atttypetypmodcoll(relation_id, column, &result.type, &result.modifier, &result.collation);
    Relation relation = relation_open(relation_id, AccessShareLock);
    if (const FormData_pg_index* index = relation->rd_index;
        index != nullptr && index->indkey.values[column - 1] == 0) {
        const int16* columns = &index->indkey.values[0];
        const auto* expression = static_cast<const Node*>(
            list_nth(RelationGetIndexExpressions(relation),
                     static_cast<int>(std::count(columns, columns + column - 1, 0))));
        result.type = exprType(expression);
        result.modifier = exprTypmod(expression);
    }
    relation_close(relation, NoLock);
    return result;
}

// The type of that kind's values, and their operator. No type if the column has no such kind.
std::pair<ValueType, Oid> layout_of(int16 kind, ValueType column)
{
    const Oid base = getBaseType(column.type);
    const Oid range = type_is_multirange(base) ? get_multirange_range(base) : base;
    const auto operators = [](Oid type) {
        return lookup_type_cache(type, TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR);
    };
    switch (kind) {
    case STATISTIC_KIND_MCV:
        return {column, operators(column.type)->eq_opr};
    case STATISTIC_KIND_HISTOGRAM:
        if (const Oid less = operators(column.type)->lt_opr; OidIsValid(less))
            return {column, less};
        return {};
    case STATISTIC_KIND_MCELEM:
        if (base == TSVECTOROID)
            return {{TEXTOID, -1, DEFAULT_COLLATION_OID}, TextEqualOperator};
        if (const Oid element = get_element_type(base); OidIsValid(element))
            return {{element, column.modifier, column.collation}, operators(element)->eq_opr};
        return {};
    case STATISTIC_KIND_BOUNDS_HISTOGRAM:
        return {{type_is_range(range) ? range : InvalidOid, -1, InvalidOid}, InvalidOid};
    default:
        return {{type_is_range(range) ? FLOAT8OID : InvalidOid, -1, InvalidOid},
                Float8LessOperator};
    }
}

// Nothing unless it has one dimension and no NULL.
std::optional<int> length_of(Datum array)
{
    ArrayType* elements = DatumGetArrayTypeP(array);
    return ARR_NDIM(elements) == 1 && !array_contains_nulls(elements)
               ? std::optional(ARR_DIMS(elements)[0])
               : std::nullopt;
}

std::optional<Datum> numbers_of(const Kind& kind, const NamedArguments& arguments)
{
    if (kind.numbers == nullptr)
        return std::nullopt;
    if (kind.number != STATISTIC_KIND_RANGE_LENGTH_HISTOGRAM)
        return arguments.find(kind.numbers, FLOAT4ARRAYOID);
    std::optional<Datum> number = arguments.find(kind.numbers, FLOAT4OID);
    if (!number)
        return std::nullopt;
    return PointerGetDatum(
        construct_array(&*number, 1, FLOAT4OID, sizeof(float4), true, TYPALIGN_INT));
}

// Null, or why the slot cannot be made.
const char* fill(Slot& slot, const Kind& kind, const char* text, ValueType column)
{
    const auto [element, operator_id] = layout_of(kind.number, column);
    if (!OidIsValid(element.type))
        return "The column's type has no such statistics.";
    slot.operator_id = operator_id;
    slot.collation = element.collation;
    slot.values = pg::read_array(text, element.type, element.modifier);
    const std::optional<int> count = slot.values ? length_of(*slot.values) : std::nullopt;
    if (!count)
        return psprintf("It is no list of values of type %s.", format_type_be(element.type));
    if (slot.numbers && (!length_of(*slot.numbers) ||
                         (kind.number == STATISTIC_KIND_MCV && length_of(*slot.numbers) != count)))
        return psprintf("\"%s\" does not have a number for each value.", kind.numbers);
    return nullptr;
}

} // namespace

NamedArguments::NamedArguments(FunctionCallInfo call)
{
    // An array after VARIADIC has a single type, and so cannot have all that a call needs.
    if (!get_fn_expr_variadic(call->flinfo))
        count_ = extract_variadic_args(call, 0, true, &values_, &types_, &nulls_);
}

bool NamedArguments::is_named(int place, const char* name) const
{
    return place % 2 == 1 && place < count_ && !nulls_[place - 1] && types_[place - 1] == TEXTOID &&
           pg_strcasecmp(TextDatumGetCString(values_[place - 1]), name) == 0;
}

std::optional<Datum> NamedArguments::find(const char* name, Oid type) const
{
    for (int place = count_ - 1; place > 0; --place)
        if (!nulls_[place] && types_[place] == type && is_named(place, name))
            return values_[place];
    return std::nullopt;
}

const char* NamedArguments::find_text(const char* name) const
{
    const std::optional<Datum> value = find(name, TEXTOID);
    return value ? TextDatumGetCString(*value) : nullptr;
}

bool GivenValues::is_empty() const
{
    return std::ranges::none_of(
        kinds, [&](const Kind& kind) { return arguments_.find(kind.values, TEXTOID).has_value(); });
}

FunctionCallInfo GivenValues::call_without_values() const
{
    const std::size_t size = SizeForFunctionCallInfo(call_->nargs);
    auto* copy = static_cast<FunctionCallInfo>(memcpy(palloc(size), call_, size));
    for (const Kind& kind : kinds) {
        // The server warns of an argument of the wrong type, and of one that lacks its partner.
        if (!arguments_.find(kind.values, TEXTOID) ||
            (kind.numbers != nullptr && !numbers_of(kind, arguments_)))
            continue;
        for (int place = 0; place < copy->nargs; ++place)
            if (arguments_.is_named(place, kind.values) ||
                (kind.numbers != nullptr && arguments_.is_named(place, kind.numbers)))
                copy->args[place] = {0, true};
    }
    return copy;
}

bool GivenValues::add_to(ColumnStatistics& statistics) const
{
    const ValueType column = type_of(statistics.relation, statistics.column);
    bool is_complete = true;
    for (const Kind& kind : kinds) {
        const char* text = arguments_.find_text(kind.values);
        Slot slot{.kind = kind.number, .numbers = numbers_of(kind, arguments_)};
        if (text == nullptr || (kind.numbers != nullptr && !slot.numbers))
            continue;
        if (const char* problem = fill(slot, kind, text, column)) {
            ereport(WARNING, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("argument \"%s\" was not restored", kind.values),
                    errdetail("%s", problem));
            is_complete = false;
        } else {
            statistics.set(slot);
        }
    }
    return is_complete;
}

} // namespace tde::statistics
