#include "tdeoutput/policy/new_tables.hpp"

#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/policy/parent_marks.hpp"
#include "tdeoutput/policy/requirement.hpp"

extern "C" {
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/prepare.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
}

namespace tde::policy {
namespace {

struct NewTable {
    const RangeVar* name;
    char** method;
    bool may_exist;
    const CreateStmt* definition; // null if a query defines it
    const Query* query;

    [[nodiscard]] bool is_partitioned() const
    {
        return definition != nullptr && definition->partspec != nullptr;
    }
};

std::optional<NewTable> table_made_by(Node* statement)
{
    if (IsA(statement, ExplainStmt))
        statement = reinterpret_cast<ExplainStmt*>(statement)->query;
    if (IsA(statement, Query))
        statement = reinterpret_cast<Query*>(statement)->utilityStmt;
    if (statement != nullptr && IsA(statement, CreateStmt)) {
        auto* create = reinterpret_cast<CreateStmt*>(statement);
        return NewTable{create->relation, &create->accessMethod, create->if_not_exists, create,
                        nullptr};
    }
    if (statement != nullptr && IsA(statement, CreateTableAsStmt)) {
        auto* create = reinterpret_cast<CreateTableAsStmt*>(statement);
        return NewTable{create->into->rel, &create->into->accessMethod, create->if_not_exists,
                        nullptr, castNode(Query, create->query)};
    }
    return std::nullopt;
}

// InvalidOid unless the table or a descendant is or will be encrypted, or asks that of its
// partitions.
Oid encrypting_method_from(Oid table)
{
    const List* members = find_all_inheritors(table, NoLock, nullptr);
    bool has_rows = false;
    bool has_mark = false;
    for (int i = 0; i < list_length(members); ++i) {
        const FormData_pg_class member =
            pg::class_row(list_nth_oid(members, i)).value_or(FormData_pg_class{});
        if (keys::is_tde_heap(member.relam))
            return member.relam;
        has_rows |= member.relkind == RELKIND_RELATION;
        has_mark |= member.relkind == RELKIND_PARTITIONED_TABLE && is_marked_parent(member.oid);
    }
    return (has_mark && !has_rows) || any_awaits_encryption(members) ? get_am_oid("tde_heap", true)
                                                                     : InvalidOid;
}

// A partitioned table that names a method has its way. One that names none has no rows to go by,
// and may have no partitions yet, so its whole tree counts.
Oid encrypting_method_of(const RangeVar* model)
{
    const std::optional<FormData_pg_class> row =
        pg::class_row(RangeVarGetRelid(model, NoLock, true));
    if (!row)
        return InvalidOid;
    if (row->relkind != RELKIND_PARTITIONED_TABLE)
        return encrypting_method_from(row->oid);
    if (OidIsValid(row->relam))
        return keys::is_tde_heap(row->relam) ? row->relam : InvalidOid;
    const List* ancestors = get_partition_ancestors(row->oid);
    return encrypting_method_from(ancestors != NIL ? llast_oid(ancestors) : row->oid);
}

// Null if no parent or model is encrypted.
const char* inherited_method(const CreateStmt& definition)
{
    List* models = list_copy(definition.inhRelations);
    for (int i = 0; i < list_length(definition.tableElts); ++i)
        if (void* element = list_nth(definition.tableElts, i); IsA(element, TableLikeClause))
            models = lappend(models, static_cast<TableLikeClause*>(element)->relation);
    if (models == NIL || !OidIsValid(keys::key_store_oid()))
        return nullptr;
    for (int i = 0; i < list_length(models); ++i)
        if (const Oid method = encrypting_method_of(list_nth_node(RangeVar, models, i)))
            return get_am_name(method);
    return nullptr;
}

// Through views and subqueries. What a function reads cannot be known.
const List* relations_read_by(const Query* query)
{
    if (query->utilityStmt != nullptr) {
        const char* name = castNode(ExecuteStmt, query->utilityStmt)->name;
        return FetchPreparedStatement(name, /*throwError=*/true)->plansource->relationOids;
    }
    List* relations = NIL;
    List* other_dependencies = NIL;
    bool has_row_security = false;
    List* rewritten = QueryRewrite(static_cast<Query*>(copyObjectImpl(query)));
    extract_query_dependencies(reinterpret_cast<Node*>(rewritten), &relations, &other_dependencies,
                               &has_row_security);
    return relations;
}

// Null if the query reads no encrypted table.
const char* method_of_sources(const Query* query)
{
    const List* sources = OidIsValid(keys::key_store_oid()) ? relations_read_by(query) : NIL;
    for (int i = 0; i < list_length(sources); ++i)
        if (const Oid method = encrypting_method_from(list_nth_oid(sources, i)))
            return get_am_name(method);
    return nullptr;
}

// pg_repack swaps its copy's files for the table's, so both must have one method.
bool is_work_table(const RangeVar* name)
{
    return name->schemaname != nullptr && strcmp(name->schemaname, "repack") == 0;
}

// Null leaves it to the server. A dump names each table's method as the default.
const char* choose_method(const NewTable& table)
{
    // One within a tree goes by that tree, as it is when a partition is made.
    if (table.is_partitioned() &&
        (!pg::has_methods_of_partitioned_tables || table.definition->partbound != nullptr))
        return nullptr;
    if (!pg::is_restoring_dump() && !is_work_table(table.name))
        if (const char* method = table.definition != nullptr ? inherited_method(*table.definition)
                                                             : method_of_sources(table.query))
            return method;
    if (table.is_partitioned() || is_work_table(table.name) || !is_encryption_required())
        return nullptr;
    return keys::is_tde_heap(get_am_oid(default_table_access_method, true))
               ? default_table_access_method
               : "tde_heap";
}

// The server would say only that the method does not exist.
void require_extension(const NewTable& table, const char* reason)
{
    if (table.is_partitioned() || OidIsValid(get_am_oid("tde_heap", true)) ||
        (table.may_exist && OidIsValid(RangeVarGetRelid(table.name, NoLock, true))))
        return;
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
            errmsg("access method \"tde_heap\" does not exist in database \"%s\", which lacks the "
                   "extension",
                   get_database_name(MyDatabaseId)),
            errdetail("Table \"%s\" would be encrypted, because %s.", table.name->relname, reason),
            errhint("A superuser must run CREATE EXTENSION tde_heap CASCADE and SELECT "
                    "tde_heap.set_principal_key('main') here. Databases that are made later have "
                    "both if template1 does."));
}

} // namespace

PlannedStmt* with_chosen_method(PlannedStmt* command)
{
    const std::optional<NewTable> table = table_made_by(command->utilityStmt);
    if (!table || *table->method != nullptr || creating_extension || IsBinaryUpgrade)
        return command;
    const char* method = choose_method(*table);
    if (method == nullptr) {
        if (strcmp(default_table_access_method, "tde_heap") == 0)
            require_extension(*table, "default_table_access_method is tde_heap");
        return command;
    }
    if (strcmp(method, "tde_heap") == 0)
        require_extension(*table, "tde_heap.require_encryption is on");

    auto* copy = static_cast<PlannedStmt*>(copyObjectImpl(command)); // it may be a cached plan's
    if (const std::optional<NewTable> copied = table_made_by(copy->utilityStmt))
        *copied->method = pstrdup(method);
    return copy;
}

void mark_parent_like_encrypted_table(Node* statement, pg::RunCommand run)
{
    const auto* create = reinterpret_cast<const CreateStmt*>(statement);
    const auto find_table = [&] {
        return get_relname_relid(create->relation->relname,
                                 RangeVarGetCreationNamespace(create->relation));
    };
    const bool marks = !pg::has_methods_of_partitioned_tables && IsA(statement, CreateStmt) &&
                       create->partspec != nullptr && create->partbound == nullptr &&
                       inherited_method(*create) != nullptr && !OidIsValid(find_table());
    run();
    if (!marks)
        return;
    CommandCounterIncrement();
    if (const Oid table = find_table(); pg::has_locked_exclusively(table))
        mark_parent(table);
}

} // namespace tde::policy
