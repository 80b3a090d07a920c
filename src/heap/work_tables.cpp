#include "tdeoutput/heap/work_tables.hpp"

#include "tdeoutput/heap/default_method.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "catalog/pg_publication.h"
#include "commands/defrem.h"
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

// Takes the lock that the command is about to, so that the access method cannot change meanwhile.
Oid refreshed_view(const RefreshMatViewStmt& refresh)
{
    if (!refresh.concurrent || XactReadOnly)
        return InvalidOid;
    return RangeVarGetRelidExtended(refresh.relation, ExclusiveLock, RVR_MISSING_OK,
                                    pg::check_right_to_refresh, nullptr);
}

// The table whose rows the statement's new tables will hold, if we know of one.
Oid source_table(Node* statement)
{
    switch (nodeTag(statement)) {
    case T_RefreshMatViewStmt:
        return refreshed_view(*reinterpret_cast<RefreshMatViewStmt*>(statement));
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
    return OidIsValid(table) ? get_am_name(pg::class_field(table, &FormData_pg_class::relam))
                             : nullptr;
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

} // namespace

void guard_work_tables(Node* statement, pg::RunCommand run)
{
    const Oid table = source_table(statement);
    const char* method = access_method_of(table);
    if (method == nullptr) {
        run();
        return;
    }
    if (!IsA(statement, RefreshMatViewStmt) && keys::is_tde_heap_table(table))
        refuse_published_work_tables(table);
    run_with_default_method(method, run);
}

} // namespace tde::heap
