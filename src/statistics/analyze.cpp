#include "tdeoutput/statistics/analyze.hpp"

#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/finally.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/statistics/extended.hpp"
#include "tdeoutput/statistics/plain_past.hpp"
#include "tdeoutput/statistics/resealing.hpp"
#include "tdeoutput/statistics/sealed_rows.hpp"

#include <cmath>

extern "C" {
#include "catalog/pg_inherits.h"
#include "utils/attoptcache.h"
}

namespace tde::statistics {
namespace {

constexpr int min_sample_size = 100;

bool is_running = false;

template <typename Body>
void in_own_memory(const Body& body)
{
    MemoryContext previous = MemoryContextSwitchTo(
        AllocSetContextCreate(CurrentMemoryContext, "tde_heap analyze", ALLOCSET_DEFAULT_SIZES));
    body();
    MemoryContextDelete(MemoryContextSwitchTo(previous));
}

// One sample and what is computed from it: a table's own statistics, or its inherited ones.
class Pass {
public:
    Pass(Relation table, bool is_inherited, const List* column_names);
    void run(const List* members);

private:
    struct Expression {
        Relation index;
        Node* tree;
        VacAttrStats* stats;
    };

    void add_column(VacAttrStats* stats);
    void add_expressions_of(Relation index);
    void store_sealed(Row real);
    void store_column(VacAttrStats& stats, const Sample& sample);
    void store_index(Relation index, const Sample& sample);

    Relation table_;
    bool is_inherited_;
    List* columns_ = NIL;     // VacAttrStats
    List* expressions_ = NIL; // Expression
    List* objects_ = NIL;
    std::span<Relation> indexes_;
    int sample_size_ = min_sample_size;
    std::optional<KeyId> key_;
};

Pass::Pass(Relation table, bool is_inherited, const List* column_names)
    : table_(table), is_inherited_(is_inherited)
{
    TupleDesc descriptor = RelationGetDescr(table);
    for (int i = 0; i < descriptor->natts; ++i) {
        FormData_pg_attribute* column = TupleDescAttr(descriptor, i);
        if (column_names == NIL || list_member(column_names, makeString(NameStr(column->attname))))
            add_column(prepare_column(table, column->attnum));
    }

    if (!is_inherited) {
        int count = 0;
        Relation* indexes = nullptr;
        vac_open_indexes(table, AccessShareLock, &count, &indexes);
        indexes_ = std::span(indexes, count);
    }
    if (column_names == NIL)
        for (Relation index : indexes_)
            add_expressions_of(index);
    if (columns_ != NIL)
        objects_ = RelationGetStatExtList(table);
    sample_size_ = std::max(sample_size_, sample_size_for(table, objects_, columns_));
}

void Pass::add_column(VacAttrStats* stats)
{
    if (stats == nullptr)
        return;
    columns_ = lappend(columns_, stats);
    sample_size_ = std::max(sample_size_, stats->minrows);
}

void Pass::add_expressions_of(Relation index)
{
    const List* trees = RelationGetIndexExpressions(index);
    int used = 0;
    for (AttrNumber number = 1; number <= index->rd_index->indnatts; ++number) {
        if (index->rd_index->indkey.values[number - 1] != InvalidAttrNumber)
            continue;
        auto* tree = static_cast<Node*>(list_nth(trees, used++));
        if (VacAttrStats* stats = prepare_column(index, number, tree)) {
            expressions_ = lappend(expressions_,
                                   new (pg::allocate<Expression>()) Expression{index, tree, stats});
            sample_size_ = std::max(sample_size_, stats->minrows);
        }
    }
}

void Pass::store_sealed(Row real)
{
    if (!key_)
        key_ = key_for(table_);
    mark_if_old_row_is_plain(real);
    store_row(seal(real, *key_));
}

void Pass::store_column(VacAttrStats& stats, const Sample& sample)
{
    const auto number = static_cast<AttrNumber>(stats.tupattnum);
    stats.rows = sample.rows.data();
    stats.tupDesc = RelationGetDescr(table_);
    std::optional<ColumnStatistics> result =
        compute(stats, values_of(table_, number, sample.rows), sample.total_rows);
    if (!result)
        return;
    result->relation = RelationGetRelid(table_);
    result->is_inherited = is_inherited_;
    if (const AttributeOpts* options = get_attribute_options(result->relation, number))
        if (const double distinct =
                is_inherited_ ? options->n_distinct_inherited : options->n_distinct;
            distinct != 0)
            result->distinct = static_cast<float4>(distinct);
    store_sealed(result->row());
}

void Pass::store_index(Relation index, const Sample& sample)
{
    Sample part = sample;
    // Having no rows to test, the server has taken a partial index for a whole one.
    if (List* predicate = RelationGetIndexPredicate(index)) {
        part.rows = rows_that_pass(table_, predicate, sample.rows);
        part.total_rows = std::ceil(static_cast<double>(part.rows.size()) /
                                    static_cast<double>(sample.rows.size()) * sample.total_rows);
        pg::set_index_row_count(index, part.total_rows);
    }
    const ListCell* cell = nullptr;
    foreach (cell, expressions_) {
        const auto& [owner, tree, stats] = *static_cast<const Expression*>(lfirst(cell));
        if (owner != index || part.rows.empty())
            continue;
        if (auto result = compute(*stats, evaluate(table_, tree, part.rows), part.total_rows)) {
            result->relation = RelationGetRelid(index);
            store_sealed(result->row());
        }
    }
}

void Pass::run(const List* members)
{
    const Sample sample = draw_sample(table_, members, sample_size_);
    if (!sample.rows.empty()) {
        const ListCell* cell = nullptr;
        foreach (cell, columns_)
            in_own_memory([&] { store_column(*static_cast<VacAttrStats*>(lfirst(cell)), sample); });
        for (Relation index : indexes_)
            in_own_memory([&] { store_index(index, sample); });
        foreach (cell, objects_)
            in_own_memory([&] {
                if (auto result = compute_extended(table_, lfirst_oid(cell), columns_, sample)) {
                    result->is_inherited = is_inherited_;
                    store_sealed(result->row());
                }
            });
    }
    vac_close_indexes(static_cast<int>(indexes_.size()), indexes_.data(), NoLock);
}

// All of a database's keys have one principal key, so one table's speaks for all. Without it the
// old statistics stay, and a command that names many tables goes on to the next.
bool can_read_rows(Relation table, const List* members)
{
    const ListCell* cell = nullptr;
    foreach (cell, members) {
        const std::optional<FormData_pg_class> row = pg::class_row(lfirst_oid(cell));
        if (!row || row->relpersistence == RELPERSISTENCE_TEMP || !keys::is_tde_heap_table(*row))
            continue;
        Relation member = table_open(row->oid, NoLock);
        keys::KeyCache& cache = keys::KeyCache::of_backend();
        const KeyId key = cache.key_of(keys::storage_of(pg::file_of(member)), member);
        table_close(member, NoLock);
        Failure failure;
        if (cache.find(key, failure) != nullptr)
            return true;
        CHECK_FOR_INTERRUPTS(); // the failure may be a cancelled call
        pg::report(WARNING, failure,
                   psprintf("could not analyze table \"%s\"", pg::qualified_name(table)));
        return false;
    }
    return true;
}

bool run_passes(Relation table, const List* column_names)
{
    const Oid oid = RelationGetRelid(table);
    if (keys::is_tde_heap_table(*table->rd_rel)) {
        const List* members = lappend_oid(NIL, oid);
        if (!can_read_rows(table, members))
            return false;
        in_own_memory([&] { Pass(table, /*is_inherited=*/false, column_names).run(members); });
    }
    if (!table->rd_rel->relhassubclass)
        return true;
    const List* members = find_all_inheritors(oid, AccessShareLock, nullptr);
    if (list_length(members) == 1 || !must_be_sealed(oid, /*is_inherited=*/true))
        return true;
    if (!can_read_rows(table, members))
        return false;
    // What was drawn from partitions that have been dropped since goes with the old key.
    if (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
        replace_key(table);
    Pass(table, /*is_inherited=*/true, column_names).run(members);
    return true;
}

// Expressions run as the table's owner, and can change nothing in the session.
bool run_as_owner(Relation table, const List* column_names)
{
    Oid user = InvalidOid;
    int restrictions = 0;
    GetUserIdAndSecContext(&user, &restrictions);
    SetUserIdAndSecContext(table->rd_rel->relowner, restrictions | SECURITY_RESTRICTED_OPERATION);
    const int settings = NewGUCNestLevel();
    pg::restrict_search_path();
    bool had_key = false;
    in_own_memory([&] { had_key = run_passes(table, column_names); });
    AtEOXact_GUC(false, settings);
    SetUserIdAndSecContext(user, restrictions);
    return had_key;
}

} // namespace

bool analyze(Oid table, const List* column_names)
{
    CommandCounterIncrement();
    Relation relation = try_table_open(table, ShareUpdateExclusiveLock);
    if (relation == nullptr)
        return true;
    PushActiveSnapshot(GetTransactionSnapshot());
    const bool was_running = std::exchange(is_running, true);
    bool had_key = false;
    pg::run_finally([&] { had_key = run_as_owner(relation, column_names); },
                    [&] { is_running = was_running; });
    PopActiveSnapshot();
    table_close(relation, NoLock);
    return had_key;
}

bool is_analyzing()
{
    return is_running;
}

} // namespace tde::statistics
