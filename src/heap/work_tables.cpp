#include "tdeoutput/heap/work_tables.hpp"

#include "tdeoutput/pg/utility_commands.hpp"

extern "C" {
#include "catalog/pg_publication.h"
#include "commands/defrem.h"
#include "utils/guc.h"
}

namespace tde::heap {
namespace {

// pg_repack names its log and its copy after the table's OID.
Oid repacked_table(const RangeVar* name)
{
    if (name->schemaname == nullptr || strcmp(name->schemaname, "repack") != 0)
        return InvalidOid;
    for (const std::string_view prefix : {"log_", "table_"})
        if (std::string_view(name->relname).starts_with(prefix))
            return atooid(name->relname + prefix.size());
    return InvalidOid;
}

// The table whose rows the statement's new tables will hold, if we know of one.
Oid source_table(Node* statement)
{
    switch (nodeTag(statement)) {
    case T_RefreshMatViewStmt:
        return RangeVarGetRelid(reinterpret_cast<RefreshMatViewStmt*>(statement)->relation, NoLock,
                                true);
    case T_CreateStmt:
        return repacked_table(reinterpret_cast<CreateStmt*>(statement)->relation);
    case T_CreateTableAsStmt:
        return repacked_table(reinterpret_cast<CreateTableAsStmt*>(statement)->into->rel);
    default:
        return InvalidOid;
    }
}

// Null if there is no such table.
const char* access_method_of(Oid table)
{
    HeapTuple tuple =
        OidIsValid(table) ? SearchSysCache1(RELOID, ObjectIdGetDatum(table)) : nullptr;
    if (tuple == nullptr)
        return nullptr;
    const Oid method = reinterpret_cast<Form_pg_class>(GETSTRUCT(tuple))->relam;
    ReleaseSysCache(tuple);
    return get_am_name(method);
}

// Subscribers would stop at the first row of a work table, which they lack.
void refuse_published_work_tables(Oid table)
{
    const List* publications = list_concat(
        GetAllTablesPublications(), GetSchemaPublications(get_namespace_oid("repack", true)));
    if (publications != NIL)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("cannot run pg_repack on table \"%s\"", get_rel_name(table)),
                errdetail("Publication \"%s\" would send its work tables to the consumers.",
                          get_publication_name(linitial_oid(publications), false)),
                errhint("Publish tables by name or by schema, leaving out schema repack. Or use "
                        "VACUUM FULL."));
}

template <typename Run>
void run_with_source_method(Node* statement, const Run& run)
{
    const Oid table = source_table(statement);
    const char* method = access_method_of(table);
    if (method == nullptr) {
        run();
        return;
    }
    if (!IsA(statement, RefreshMatViewStmt) && strcmp(method, "tde_heap") == 0)
        refuse_published_work_tables(table);
    const int level = NewGUCNestLevel(); // an error undoes it too
    set_config_option("default_table_access_method", method, PGC_USERSET, PGC_S_SESSION,
                      GUC_ACTION_SAVE, true, 0, false);
    run();
    AtEOXact_GUC(false, level);
}

} // namespace

void guard_work_tables()
{
    pg::wrap_utility_commands(
        [](Node* statement, const auto& run) { run_with_source_method(statement, run); });
}

} // namespace tde::heap
