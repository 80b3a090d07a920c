#include "tdeoutput/policy/plain_data.hpp"

#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/policy/requirement.hpp"

extern "C" {
#include "catalog/dependency.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_largeobject.h"
#include "catalog/pg_largeobject_metadata.h"
}

namespace tde::policy {
namespace {

constexpr const char* encrypt_first = "Encrypt it first, with tde_heap.encrypt().";

// Extensions read their own tables with heap's routines.
bool is_enforced()
{
    return !IsBinaryUpgrade && !creating_extension && is_encryption_required();
}

bool is_plain(const FormData_pg_class& relation)
{
    return (relation.relkind == RELKIND_RELATION || relation.relkind == RELKIND_MATVIEW) &&
           !keys::is_tde_heap_table(relation);
}

bool is_plain_user_table(Oid relation)
{
    const std::optional<FormData_pg_class> row = pg::class_row(relation);
    return row && is_plain(*row) && !IsCatalogRelationOid(relation) &&
           !OidIsValid(getExtensionOfObject(RelationRelationId, relation));
}

const char* kind_of(char relkind)
{
    return relkind == RELKIND_MATVIEW ? "materialized view" : "table";
}

void refuse_plain_members(const RangeVar* name)
{
    const Oid table = RangeVarGetRelid(name, NoLock, true);
    const List* members = OidIsValid(table) ? find_all_inheritors(table, NoLock, nullptr) : NIL;
    for (int i = 0; i < list_length(members); ++i)
        if (const Oid member = list_nth_oid(members, i); is_plain_user_table(member))
            refuse(psprintf("cannot attach table \"%s\", which is not encrypted",
                            get_rel_name(member)),
                   encrypt_first);
}

void examine_alteration(const AlterTableStmt& alteration)
{
    for (int i = 0; i < list_length(alteration.cmds); ++i) {
        const AlterTableCmd* command = list_nth_node(AlterTableCmd, alteration.cmds, i);
        if (command->subtype == AT_AddInherit)
            refuse_plain_members(alteration.relation);
        if (command->subtype == AT_AttachPartition)
            refuse_plain_members(castNode(PartitionCmd, command->def)->name);
    }
}

void examine_refresh(const RefreshMatViewStmt& refresh)
{
    const Oid view = RangeVarGetRelid(refresh.relation, NoLock, true);
    if (!refresh.skipData && get_rel_relkind(view) == RELKIND_MATVIEW && is_plain_user_table(view))
        refuse(psprintf("cannot refresh materialized view \"%s\", which is not encrypted",
                        refresh.relation->relname),
               "Run ALTER MATERIALIZED VIEW ... SET ACCESS METHOD tde_heap first.");
}

} // namespace

void refuse_plain_table(Oid relation)
{
    if (!is_enforced())
        return;
    Relation created = RelationIdGetRelation(relation);
    if (created == nullptr)
        return;
    FormData_pg_class row{};
    memcpy(&row, created->rd_rel, CLASS_TUPLE_SIZE);
    RelationClose(created);
    if (!is_plain(row))
        return;

    // A rewrite fills a new table, and then swaps the files.
    const std::optional<FormData_pg_class> rewritten = pg::class_row(row.relrewrite);
    if (!rewritten)
        refuse(psprintf("cannot make %s \"%s\" without encryption", kind_of(row.relkind),
                        NameStr(row.relname)),
               "Leave out USING, or name tde_heap. For pg_repack, encrypt the table first.");
    if (!is_plain(*rewritten))
        refuse(psprintf("cannot decrypt %s \"%s\"", kind_of(rewritten->relkind),
                        NameStr(rewritten->relname)),
               "A superuser can turn that off for one session.");
}

void refuse_index_of_plain_table(Relation index)
{
    const Oid table = index->rd_index->indrelid;
    if (is_enforced() && is_plain_user_table(table))
        refuse(psprintf("cannot index %s \"%s\", which is not encrypted",
                        kind_of(get_rel_relkind(table)), get_rel_name(table)),
               encrypt_first);
}

// Before the command, to spare it its work, and after it, when its locks pin the names down.
void refuse_new_uses_of_plain_tables(Node* statement, pg::RunCommand run)
{
    if ((!IsA(statement, AlterTableStmt) && !IsA(statement, RefreshMatViewStmt)) ||
        !is_enforced()) {
        run();
        return;
    }
    const auto examine = [&] {
        if (IsA(statement, AlterTableStmt))
            examine_alteration(*reinterpret_cast<const AlterTableStmt*>(statement));
        else
            examine_refresh(*reinterpret_cast<const RefreshMatViewStmt*>(statement));
    };
    examine();
    run();
    examine();
}

void refuse_large_objects(ObjectAccessType event, Oid catalog, Oid object)
{
    const bool makes = event == OAT_POST_CREATE && (catalog == LargeObjectRelationId ||
                                                    catalog == LargeObjectMetadataRelationId);
    const bool writes =
        event == OAT_FUNCTION_EXECUTE && (object == F_LOWRITE || object == F_LO_PUT);
    if ((makes || writes) && is_enforced())
        refuse("cannot write a large object, which no access method can encrypt",
               "Use a bytea column.");
}

} // namespace tde::policy
