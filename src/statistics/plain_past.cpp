#include "tdeoutput/statistics/plain_past.hpp"

#include "tdeoutput/heap/plaintext_files.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/statistics/ancestors.hpp"
#include "tdeoutput/statistics/sealed_rows.hpp"

namespace tde::statistics {
namespace {

// Below those of the system columns. The extension's update script uses this one.
constexpr int first_mark_column = -100;
constexpr int mark_columns = 30000;

bool has_rows(Oid relation, Snapshot snapshot, bool (*test)(const FormData_pg_statistic&))
{
    return OidIsValid(relation) && pg::any_row<FormData_pg_statistic>(
                                       StatisticRelationId, StatisticRelidAttnumInhIndexId,
                                       snapshot, {{Anum_pg_statistic_starelid, relation}}, test);
}

// Each transaction has a column of its own, so that none waits for another's mark and then fails.
void set_mark()
{
    if (catalogs_may_hold_values())
        return;
    const auto column = static_cast<AttrNumber>(
        first_mark_column - static_cast<int>(GetTopTransactionId() % mark_columns));
    store_row(ColumnStatistics{.relation = keys::key_store_oid(), .column = column}.row());
}

// Deleted rows count too: the command may also have changed a column's type.
bool was_analyzed_in_the_clear(Oid table)
{
    return has_rows(table, SnapshotAny, [](const FormData_pg_statistic& row) {
        return row.stakind1 != 0 && row.stakind1 != sealed_kind;
    });
}

// True if any had values.
bool seal_plain_rows(Relation table)
{
    std::optional<KeyId> key;
    const List* rows = rows_of(table);
    const ListCell* cell = nullptr;
    foreach (cell, rows)
        if (const Row row = *static_cast<const Row*>(lfirst(cell)); has_plain_values(row)) {
            if (!key)
                key = key_for(table);
            store_row(seal(row, *key));
        }
    return key.has_value();
}

bool has_plain_inherited_rows(Oid ancestor)
{
    return has_rows(ancestor, nullptr, [](const FormData_pg_statistic& row) {
        return row.stainherit && row.stakind1 != 0 && row.stakind1 != sealed_kind;
    });
}

const RangeVar* table_that_changes_method(const Node* statement)
{
    if (!IsA(statement, AlterTableStmt))
        return nullptr;
    const auto* command = reinterpret_cast<const AlterTableStmt*>(statement);
    const ListCell* cell = nullptr;
    foreach (cell, command->cmds)
        if (static_cast<const AlterTableCmd*>(lfirst(cell))->subtype == AT_SetAccessMethod)
            return command->relation;
    return nullptr;
}

} // namespace

bool catalogs_may_hold_values()
{
    return has_rows(keys::key_store_oid(), nullptr, [](const FormData_pg_statistic& row) {
        return row.staattnum <= first_mark_column;
    });
}

bool is_mark(Row row)
{
    return row.column() <= first_mark_column && row.subject() == keys::key_store_oid();
}

void mark_if_old_row_is_plain(Row replacement)
{
    // The server has just written a parent's rows from those of its plain children.
    if (replacement.is_inherited())
        return;
    const std::optional<Row> old = find_row(replacement.catalog, replacement.subject(),
                                            replacement.column(), /*is_inherited=*/false);
    if (old && has_plain_values(*old))
        set_mark();
}

// An ancestor's rows are left to the scrubbing. Locking it after its child could deadlock.
void seal_converted(Oid table)
{
    Relation relation = table_open(table, NoLock);
    bool had_values = was_analyzed_in_the_clear(table);
    had_values |= seal_plain_rows(relation);
    table_close(relation, NoLock);
    const List* family = table_and_ancestors(table);
    for (int i = 1; i < list_length(family); ++i)
        had_values |= has_plain_inherited_rows(list_nth_oid(family, i));
    if (had_values)
        set_mark();
}

void seal_after_conversion(Node* statement, pg::RunCommand run)
{
    const RangeVar* name = table_that_changes_method(statement);
    const Oid before =
        name != nullptr ? RangeVarGetRelid(name, NoLock, /*missing_ok=*/true) : InvalidOid;
    const bool was_encrypted = OidIsValid(before) && keys::is_tde_heap_table(before);
    run();
    if (name == nullptr)
        return;
    CommandCounterIncrement();
    const Oid table = RangeVarGetRelid(name, NoLock, /*missing_ok=*/true);
    if (!(was_encrypted && table == before) && keys::is_tde_heap_table(table) &&
        pg::has_locked_exclusively(table))
        seal_converted(table);
}

void watch_catalog_rewrites(XactEvent event)
{
    if (event != XACT_EVENT_PRE_COMMIT)
        return;
    const std::span<pg::Locator> dropped = pg::files_dropped_by(pg::Ending::commit);
    const auto is_locked = [](Catalog catalog) {
        return pg::has_locked_exclusively(oid_of(catalog));
    };
    if (!dropped.empty() && std::ranges::any_of(both_catalogs, is_locked) &&
        catalogs_may_hold_values())
        for (const pg::Locator& file : dropped)
            heap::note_plaintext_file(pg::file_id(file));
}

} // namespace tde::statistics
