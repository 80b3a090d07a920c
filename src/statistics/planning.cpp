#include "tdeoutput/statistics/planning.hpp"

#include "tdeoutput/pg/finally.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/statistics/sealed_rows.hpp"

extern "C" {
#include "catalog/pg_statistic_ext.h"
#include "nodes/makefuncs.h"
#include "utils/resowner.h"
}

namespace tde::statistics {
namespace {

bool is_asking_server = false;

// Null unless the row is sealed and opens.
HeapTuple open_column(Oid relation, AttrNumber column, bool is_inherited)
{
    if (is_asking_server || relation < FirstNormalObjectId)
        return nullptr;
    HeapTuple stored = SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(relation),
                                       Int16GetDatum(column), BoolGetDatum(is_inherited));
    if (stored == nullptr)
        return nullptr;
    const std::optional<Row> real = open({Catalog::columns, stored});
    ReleaseSysCache(stored);
    return real ? real->tuple : nullptr;
}

// Whether a function that is not leakproof may be shown the values. Minor releases have changed
// that rule, so the server judges the stored row, and its verdict holds for the real one.
bool may_show_values(PlannerInfo* root, Node* expression, Index relation)
{
    VariableStatData stored;
    is_asking_server = true;
    pg::run_finally(
        [&] { examine_variable(root, expression, static_cast<int>(relation), &stored); },
        [&] { is_asking_server = false; });
    const bool verdict = stored.statsTuple != nullptr && stored.acl_ok;
    ReleaseVariableStats(stored);
    return verdict;
}

// The planner goes through a table's partitions in order, so the search starts at the last hit.
template <typename Test>
RelOptInfo* find_relation(const PlannerInfo* root, const Test& test)
{
    static int last_hit = 0;
    for (int i = 0; i < root->simple_rel_array_size; ++i) {
        const int place = (last_hit + i) % root->simple_rel_array_size;
        if (RelOptInfo* relation = root->simple_rel_array[place];
            relation != nullptr && test(*relation)) {
            last_hit = place;
            return relation;
        }
    }
    return nullptr;
}

// Null for a partial index, whose statistics do not speak for the table.
Node* expression_of(const RelOptInfo& relation, Oid index_id, AttrNumber column)
{
    const ListCell* cell = nullptr;
    foreach (cell, relation.indexlist)
        if (const auto* index = static_cast<const IndexOptInfo*>(lfirst(cell));
            index->indexoid == index_id && index->indpred == NIL && column <= index->ncolumns &&
            index->indexkeys[column - 1] == 0)
            return static_cast<Node*>(list_nth(
                index->indexprs,
                static_cast<int>(std::count(index->indexkeys, index->indexkeys + column - 1, 0))));
    return nullptr;
}

bool hand_over(HeapTuple real, bool may_show, VariableStatData& result)
{
    result.statsTuple = real;
    result.freefunc = heap_freetuple;
    result.acl_ok = may_show;
    return true;
}

struct ShownEntry {
    HeapTuple entry;
    HeapTupleData stored;
    ShownEntry* next;
};

// One call of the planner, which may run functions that call it again.
struct Planning {
    MemoryContext memory;
    ResourceOwner owner;
    ShownEntry* volatile shown;
};

Planning* current_planning = nullptr;

void show(Planning& planning, const StatisticExtInfo& object)
{
    HeapTuple entry = SearchSysCache2(STATEXTDATASTXOID, ObjectIdGetDatum(object.statOid),
                                      BoolGetDatum(object.inherit));
    if (entry == nullptr)
        return;
    MemoryContext previous = MemoryContextSwitchTo(planning.memory);
    // An entry that is shown already is not sealed.
    const std::optional<Row> real = open({Catalog::extended, entry});
    if (real) {
        planning.shown = new (pg::allocate<ShownEntry>()) ShownEntry{entry, *entry, planning.shown};
        entry->t_data = real->tuple->t_data;
        entry->t_len = real->tuple->t_len;
    } else {
        ReleaseSysCache(entry);
    }
    MemoryContextSwitchTo(previous);
}

} // namespace

bool find_for_column(PlannerInfo* root, const RangeTblEntry& table, AttrNumber column,
                     VariableStatData& result)
{
    HeapTuple real =
        table.rtekind == RTE_RELATION ? open_column(table.relid, column, table.inh) : nullptr;
    if (real == nullptr)
        return false;
    // The target of an INSERT is no relation of the plan, and the server cannot be asked about it.
    const RelOptInfo* relation = find_relation(root, [&](const RelOptInfo& candidate) {
        return root->simple_rte_array[candidate.relid] == &table;
    });
    if (relation == nullptr)
        return hand_over(real, /*may_show=*/false, result);
    Var* variable = makeVar(static_cast<int>(relation->relid), column,
                            get_atttype(table.relid, column), -1, InvalidOid, 0);
    return hand_over(
        real, may_show_values(root, reinterpret_cast<Node*>(variable), relation->relid), result);
}

bool find_for_index(PlannerInfo* root, Oid index, AttrNumber column, VariableStatData& result)
{
    // Only the costing of an index leaves `rel` unset, and wants no more than the correlation.
    const RelOptInfo* relation =
        find_relation(root, [&](const RelOptInfo& candidate) { return &candidate == result.rel; });
    Node* expression = relation != nullptr ? expression_of(*relation, index, column) : nullptr;
    HeapTuple real =
        expression != nullptr ? open_column(index, column, /*is_inherited=*/false) : nullptr;
    return real != nullptr &&
           hand_over(real, may_show_values(root, expression, relation->relid), result);
}

void show_extended_statistics(const RelOptInfo& relation)
{
    // A pin lasts no longer than its owner.
    if (current_planning == nullptr || current_planning->owner != CurrentResourceOwner)
        return;
    // A sealed row always seems to have statistics of expressions.
    const ListCell* cell = nullptr;
    foreach (cell, relation.statlist)
        if (const auto* object = static_cast<const StatisticExtInfo*>(lfirst(cell));
            object->kind == STATS_EXT_EXPRESSIONS)
            show(*current_planning, *object);
}

void run_planner(pg::RunCommand run)
{
    Planning planning{CurrentMemoryContext, CurrentResourceOwner, nullptr};
    Planning* outer = std::exchange(current_planning, &planning);
    pg::run_finally(run, [&] {
        current_planning = outer;
        for (const ShownEntry* shown = planning.shown; shown != nullptr; shown = shown->next)
            *shown->entry = shown->stored;
    });
    // After an error, the pins go with their owner.
    for (const ShownEntry* shown = planning.shown; shown != nullptr; shown = shown->next)
        ReleaseSysCache(shown->entry);
}

} // namespace tde::statistics
