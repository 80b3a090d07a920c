#include "tdeoutput/indexes/probes.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "utils/array.h"
}

namespace tde::indexes {
namespace {

bool has(const ScanKeyData& key, int flag)
{
    return (key.sk_flags & flag) != 0;
}

Oid type_of(const ScanKeyData& key, const Column& column)
{
    return OidIsValid(key.sk_subtype) ? key.sk_subtype : column.type();
}

// Sorted, and each once.
std::span<Probe> put_in_order(std::span<Probe> probes, Column& column)
{
    qsort_arg(
        probes.data(), probes.size(), sizeof(Probe),
        [](const void* left, const void* right, void* column) {
            return static_cast<Column*>(column)->compare(*static_cast<const Probe*>(left),
                                                         *static_cast<const Probe*>(right));
        },
        &column);
    const auto repeats = std::ranges::unique(probes, [&](const Probe& left, const Probe& right) {
        return column.compare(left, right) == 0;
    });
    return probes.first(probes.size() - repeats.size());
}

} // namespace

Probes::Probes(SealedIndex& index, int key_count)
    : index_(&index), scan_memory_(CurrentMemoryContext),
      plans_(pg::allocate<Plan>(key_count), key_count), keys_(pg::allocate<ScanKeyData>(key_count))
{
}

void Probes::release()
{
    pfree(plans_.data());
    pfree(keys_);
    if (key_memory_ != nullptr)
        MemoryContextDelete(key_memory_);
}

MemoryContext Probes::key_memory()
{
    if (key_memory_ == nullptr)
        key_memory_ = AllocSetContextCreate(scan_memory_, "tde_heap probes", ALLOCSET_SMALL_SIZES);
    return key_memory_;
}

// nbtree compares a column's keys with one another, and takes all of ours for one type.
bool Probes::plan_comparisons(Plan& plan, std::span<const Plan> earlier)
{
    const Column& column = index_->column(plan.column - 1);
    const Oid type = plan.probe.type;
    const auto find = [&](Oid left_type, FmgrInfo& function) -> FmgrInfo* {
        if (type == column.type())
            return column.order();
        const Oid order = column.find_order(left_type, type);
        if (!OidIsValid(order))
            return nullptr;
        fmgr_info_cxt(order, &function, scan_memory_);
        return &function;
    };
    plan.probe.order = find(column.type(), plan.order);
    plan.probe.own_order = plan.is_array ? find(type, plan.own_order) : nullptr;
    if (plan.probe.order == nullptr || (plan.is_array && plan.probe.own_order == nullptr))
        return false;
    return std::ranges::all_of(earlier, [&](const Plan& other) {
        const Oid other_type = other.probe.type;
        return other.column != plan.column || other.is_left_out ||
               (type == column.type() && other_type == type) ||
               (OidIsValid(column.find_order(type, other_type)) &&
                OidIsValid(column.find_order(other_type, type)));
    });
}

void Probes::make_plans(const ScanKeyData* keys)
{
    needs_recheck_ = false;
    for (std::size_t i = 0; i < plans_.size(); ++i) {
        const ScanKeyData& key = keys[i];
        Plan& plan = plans_[i] = {};
        const Column& column = index_->column(key.sk_attno - 1);
        plan.column = key.sk_attno;
        plan.subtype = key.sk_subtype;
        plan.is_array = has(key, SK_SEARCHARRAY);
        plan.probe.type = type_of(key, column);
        plan.is_left_out = !has(key, SK_ROW_HEADER) && !plan_comparisons(plan, plans_.first(i));
        needs_recheck_ |= plan.is_left_out;
    }
}

// Each member comes with the function that compares it with its column.
Datum Probes::translate_row(Datum members)
{
    auto* first = reinterpret_cast<ScanKeyData*>(members);
    std::size_t count = 1;
    while (!has(first[count - 1], SK_ROW_END))
        ++count;
    MemoryContext previous = MemoryContextSwitchTo(key_memory());
    auto* keys = pg::allocate<ScanKeyData>(count);
    auto* probes = pg::allocate<Probe>(count);
    MemoryContextSwitchTo(previous);
    for (std::size_t i = 0; i < count; ++i) {
        Column& column = index_->column(first[i].sk_attno - 1);
        probes[i] = {first[i].sk_argument, type_of(first[i], column), &first[i].sk_func, nullptr};
        keys[i] = first[i];
        keys[i].sk_subtype = InvalidOid;
        keys[i].sk_func = column.order_function();
        keys[i].sk_argument = probes[i].as_argument();
    }
    return PointerGetDatum(keys);
}

Datum Probes::translate_array(const Plan& plan, Datum array)
{
    MemoryContext previous = MemoryContextSwitchTo(key_memory());
    ArrayType* elements = DatumGetArrayTypeP(array);
    int16 length = 0;
    bool is_by_value = false;
    char alignment = 0;
    get_typlenbyvalalign(ARR_ELEMTYPE(elements), &length, &is_by_value, &alignment);
    Datum* values = nullptr;
    bool* nulls = nullptr;
    int count = 0;
    deconstruct_array(elements, ARR_ELEMTYPE(elements), length, is_by_value, alignment, &values,
                      &nulls, &count);

    auto* probes = static_cast<Probe*>(MemoryContextAllocHuge(key_memory_, count * sizeof(Probe)));
    std::size_t kept = 0;
    for (int i = 0; i < count; ++i)
        if (!nulls[i]) {
            probes[kept] = plan.probe;
            probes[kept++].value = values[i];
        }
    const std::span<Probe> sorted = put_in_order({probes, kept}, index_->column(plan.column - 1));
    std::ranges::transform(sorted, values, &Probe::as_argument);
    const ArrayType* result = construct_array(values, static_cast<int>(sorted.size()), PG_LSNOID,
                                              sizeof(Datum), true, TYPALIGN_DOUBLE);
    MemoryContextSwitchTo(previous);
    return PointerGetDatum(result);
}

std::span<ScanKeyData> Probes::translate(const ScanKeyData* keys)
{
    if (!std::ranges::equal(
            plans_, std::span(keys, plans_.size()), [](const Plan& plan, const ScanKeyData& key) {
                return plan.column == key.sk_attno && plan.subtype == key.sk_subtype &&
                       plan.is_array == has(key, SK_SEARCHARRAY);
            }))
        make_plans(keys);
    if (key_memory_ != nullptr)
        MemoryContextReset(key_memory_);

    std::size_t count = 0;
    for (std::size_t i = 0; i < plans_.size(); ++i) {
        Plan& plan = plans_[i];
        if (plan.is_left_out)
            continue;
        ScanKeyData& key = keys_[count++] = keys[i];
        key.sk_subtype = InvalidOid;
        if (has(key, SK_ISNULL))
            continue;
        if (has(key, SK_ROW_HEADER)) {
            key.sk_argument = translate_row(key.sk_argument);
            continue;
        }
        key.sk_func = index_->column(plan.column - 1).operator_function(key.sk_strategy);
        plan.probe.value = key.sk_argument;
        key.sk_argument =
            plan.is_array ? translate_array(plan, key.sk_argument) : plan.probe.as_argument();
    }
    return {keys_, count};
}

} // namespace tde::indexes
