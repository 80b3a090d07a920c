#include "tdeoutput/statistics/restore.hpp"

#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/utility_commands.hpp"
#include "tdeoutput/statistics/analyze.hpp"
#include "tdeoutput/statistics/given_values.hpp"
#include "tdeoutput/statistics/sealed_rows.hpp"

extern "C" {
#include "nodes/makefuncs.h"

TDE_SQL_FUNCTION(tde_heap_restore_attribute_stats);
}

namespace tde::statistics {
namespace {

// InvalidOid without the extension, or before its update.
Oid own_function()
{
    if (!OidIsValid(keys::key_store_oid()))
        return InvalidOid;
    const Oid argument = ANYOID;
    return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
                           CStringGetDatum("restore_attribute_stats"),
                           PointerGetDatum(buildoidvector(&argument, 1)),
                           ObjectIdGetDatum(get_namespace_oid("tde_heap", false)));
}

bool redirect(Node* node, void* /*context*/)
{
    if (node == nullptr)
        return false;
    if (auto* call = reinterpret_cast<FuncExpr*>(node);
        IsA(node, FuncExpr) && call->funcid == pg::restore_attribute_stats)
        if (const Oid own = own_function(); OidIsValid(own))
            call->funcid = own;
    return pg::walk_children(node, redirect);
}

struct Target {
    Oid table;
    Oid relation; // the table, or one of its indexes
    AttrNumber column;
    bool is_inherited;
};

// Nothing if the statistics stay plain, or if the server will refuse the call.
std::optional<Target> sealed_target_of(const NamedArguments& arguments)
{
    const char* schema = arguments.find_text("schemaname");
    const char* name = arguments.find_text("relname");
    const std::optional<Datum> is_inherited = arguments.find("inherited", BOOLOID);
    if (schema == nullptr || name == nullptr || !is_inherited)
        return std::nullopt;
    const Oid relation = RangeVarGetRelid(makeRangeVar(pstrdup(schema), pstrdup(name), -1), NoLock,
                                          /*missing_ok=*/true);
    const Oid table = ColumnStatistics{.relation = relation}.row().table();
    if (!OidIsValid(table))
        return std::nullopt;
    LockRelationOid(table, AccessShareLock); // waits for a conversion
    if (!must_be_sealed(table, DatumGetBool(*is_inherited)))
        return std::nullopt;
    const char* column = arguments.find_text("attname");
    return Target{table, relation,
                  column != nullptr ? get_attnum(relation, column)
                                    : DatumGetInt16(arguments.find("attnum", INT2OID).value_or(0)),
                  DatumGetBool(*is_inherited)};
}

// The server has just written what holds no values, beside the envelope of what was there before.
ColumnStatistics merged(Row stored)
{
    ColumnStatistics result = ColumnStatistics::of(stored.tuple);
    if (!is_sealed(stored))
        return result;
    const auto written = std::exchange(result.slots, {});
    if (const std::optional<Row> real = open(stored))
        result.slots = ColumnStatistics::of(real->tuple).slots;
    for (const Slot& slot : written)
        if (slot.kind != 0 && slot.kind != sealed_kind)
            result.set(slot);
    return result;
}

bool restore_sealed(const Target& target, const GivenValues& given)
{
    const std::optional<Row> stored =
        find_row(Catalog::columns, target.relation, target.column, target.is_inherited);
    if (!stored)
        return false;
    // The dump of an encrypted table has no values, but the table's rows came before it.
    if (given.is_empty() && !is_sealed(*stored) && pg::is_restoring_dump()) {
        analyze(target.table, NIL);
        return true;
    }
    ColumnStatistics real = merged(*stored);
    const bool is_complete = given.add_to(real);
    Relation table = table_open(target.table, NoLock);
    store_row(seal(real.row(), key_for(table)));
    table_close(table, NoLock);
    return is_complete;
}

bool call_server(FunctionCallInfo call)
{
    if (!pg::may_execute(pg::restore_attribute_stats))
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, "pg_restore_attribute_stats");
    FmgrInfo function;
    fmgr_info(pg::restore_attribute_stats, &function);
    return DatumGetBool(function.fn_addr(call));
}

bool restore(FunctionCallInfo call)
{
    if (!OidIsValid(pg::restore_attribute_stats))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("restoring statistics needs PostgreSQL 18 or later"));
    const std::optional<Target> target = sealed_target_of(NamedArguments(call));
    if (!target)
        return call_server(call);
    const GivenValues given(call);
    // The keys and rows have yet to come. With no row, vacuumdb --missing-stats-only analyzes the
    // table, unless it is partitioned.
    if (IsBinaryUpgrade)
        return get_rel_relkind(target->table) != RELKIND_PARTITIONED_TABLE ||
               call_server(given.call_without_values());
    const bool is_accepted = call_server(given.call_without_values());
    CommandCounterIncrement();
    return restore_sealed(*target, given) && is_accepted;
}

} // namespace

void redirect_restores(Query* query)
{
    if (OidIsValid(pg::restore_attribute_stats))
        redirect(reinterpret_cast<Node*>(query), nullptr);
}

void refuse_direct_restore(Oid function)
{
    if (function == pg::restore_attribute_stats && OidIsValid(own_function()) &&
        pg::any_relation({},
                         [](const FormData_pg_class& row) { return keys::is_tde_heap_table(row); }))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot call pg_restore_attribute_stats() here"),
                errdetail("It could store an encrypted table's values in the clear."),
                errhint("Call it in a query of its own, or in a PL/pgSQL function."));
}

} // namespace tde::statistics

Datum tde_heap_restore_attribute_stats(PG_FUNCTION_ARGS)
{
    PG_RETURN_BOOL(tde::statistics::restore(fcinfo));
}
