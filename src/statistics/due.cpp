#include "tdeoutput/statistics/due.hpp"

#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/finally.hpp"
#include "tdeoutput/statistics/analyze.hpp"
#include "tdeoutput/statistics/ancestors.hpp"

extern "C" {
#include "utils/portal.h"
}

namespace tde::statistics {
namespace {

List* due_tables = NIL; // in the transaction's memory

// Autovacuum resets a table's count of changes before we have analyzed it.
struct Changes {
    PgStat_TableStatus* pending;
    int64 count;
};
List* reset_changes = NIL; // in the transaction's memory

// The running command's VacuumRelations, with their OIDs. NIL unless one has a list of columns.
const List* named_tables = NIL;

const List* resolve_if_columns_are_named(const VacuumStmt& command)
{
    bool has_columns = false;
    const ListCell* cell = nullptr;
    foreach (cell, command.rels)
        has_columns |= static_cast<const VacuumRelation*>(lfirst(cell))->va_cols != NIL;
    if (!has_columns)
        return NIL;
    auto* tables = static_cast<List*>(copyObjectImpl(command.rels));
    foreach (cell, tables)
        if (auto* table = static_cast<VacuumRelation*>(lfirst(cell)); !OidIsValid(table->oid))
            table->oid = RangeVarGetRelid(table->relation, NoLock, /*missing_ok=*/true);
    return tables;
}

// NIL for all. A parent's list holds for its descendants too.
const List* columns_named_for(Oid table)
{
    const List* family = named_tables != NIL ? table_and_ancestors(table) : NIL;
    List* columns = NIL;
    const ListCell* cell = nullptr;
    foreach (cell, named_tables) {
        const auto* named = static_cast<const VacuumRelation*>(lfirst(cell));
        if (!list_member_oid(family, named->oid))
            continue;
        if (named->va_cols == NIL)
            return NIL;
        columns = list_concat(columns, named->va_cols);
    }
    return columns;
}

void make_autovacuum_come_back()
{
    const ListCell* cell = nullptr;
    foreach (cell, reset_changes) {
        const auto* changes = static_cast<const Changes*>(lfirst(cell));
        pg::add_changed_rows(*changes->pending, changes->count);
    }
    reset_changes = NIL;
}

void analyze_due_tables()
{
    const List* tables = std::exchange(due_tables, NIL);
    const ListCell* cell = nullptr;
    foreach (cell, tables)
        if (!analyze(lfirst_oid(cell), columns_named_for(lfirst_oid(cell))))
            make_autovacuum_come_back();
}

// An abort drops portals too. While this one is active, no expression can close it.
void on_portal_drop(Portal portal)
{
    if (!IsTransactionState())
        return;
    portal->status = PORTAL_ACTIVE;
    pg::run_finally(analyze_due_tables, [&] { portal->status = PORTAL_DONE; });
}

// A commit drops its portals while it still lets users' code run. A transaction callback would be
// too late: postgres_fdw, used after its own callback, brings the server down.
void analyze_before_commit()
{
    constexpr const char* name = "<tde_heap analyze>";
    if (const PortalData* known = GetPortalByName(name);
        known != nullptr && known->cleanup == on_portal_drop)
        return;
    Portal portal = CreatePortal(name, /*allowDup=*/false, /*dupSilent=*/false);
    portal->visible = false;
    portal->status = PORTAL_DONE; // some releases refuse to drop a new one
    portal->cleanup = on_portal_drop;
}

} // namespace

void note_analysis(Relation table)
{
    const List* targets = targets_of_command(RelationGetRelid(table), ShareUpdateExclusiveLock);
    MemoryContext previous = MemoryContextSwitchTo(TopTransactionContext);
    due_tables = list_concat_unique_oid(due_tables, targets);
    if (MyBackendType == B_AUTOVAC_WORKER && list_member_oid(targets, RelationGetRelid(table)) &&
        pgstat_should_count_relation(table))
        reset_changes =
            lappend(reset_changes,
                    new (palloc(sizeof(Changes)))
                        Changes{table->pgstat_info,
                                DatumGetInt64(OidFunctionCall1(F_PG_STAT_GET_MOD_SINCE_ANALYZE,
                                                               RelationGetRelid(table)))});
    MemoryContextSwitchTo(previous);
    analyze_before_commit();
}

void finish_analyze_command(Node* statement, pg::RunCommand run)
{
    if (!IsA(statement, VacuumStmt)) {
        run();
        return;
    }
    const auto& command = *reinterpret_cast<const VacuumStmt*>(statement);
    if (is_analyzing() && !command.is_vacuumcmd)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("ANALYZE cannot be executed from VACUUM or ANALYZE"));
    // The server refuses a command within another, but a function may catch that error.
    const List* outer_tables = std::exchange(named_tables, resolve_if_columns_are_named(command));
    List* outer_due = std::exchange(due_tables, NIL);
    const SubTransactionId level = GetCurrentSubTransactionId();
    pg::run_finally(
        [&] {
            run();
            analyze_due_tables();
        },
        [&] {
            named_tables = outer_tables;
            due_tables = level != TopSubTransactionId ? outer_due : NIL;
        });
}

void forget_due_tables(XactEvent event)
{
    if (event == XACT_EVENT_ABORT) // any conflicting lock cancels autovacuum
        make_autovacuum_come_back();
    reset_changes = NIL;
    due_tables = NIL;
}

} // namespace tde::statistics
