#include "tdeoutput/conversion/swap.hpp"

#include "tdeoutput/conversion/copy.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/statistics/plain_past.hpp"

extern "C" {
#include "access/relation.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_am.h"
#include "storage/predicate.h"
}

namespace tde::conversion {
namespace {

Oid toast_of(Oid table)
{
    return pg::class_field(table, &FormData_pg_class::reltoastrelid);
}

// Those on rows and pages would mean nothing in the new files.
void widen_predicate_locks(Oid oid)
{
    Relation relation = relation_open(oid, NoLock);
    TransferPredicateLocksToHeapRelation(relation);
    relation_close(relation, NoLock);
}

void swap_storage(Oid original, Oid copy)
{
    widen_predicate_locks(original);
    Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
    const std::array tuples{SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(original)),
                            SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(copy))};
    if (tuples[0] == nullptr || tuples[1] == nullptr)
        elog(ERROR, "cache lookup failed for relation %u or its copy", original);
    auto& one = *reinterpret_cast<Form_pg_class>(GETSTRUCT(tuples[0]));
    auto& other = *reinterpret_cast<Form_pg_class>(GETSTRUCT(tuples[1]));
    for (const auto field : {&FormData_pg_class::relfilenode, &FormData_pg_class::reltablespace,
                             &FormData_pg_class::relam, &FormData_pg_class::reltoastrelid,
                             &FormData_pg_class::relfrozenxid, &FormData_pg_class::relminmxid})
        std::swap(one.*field, other.*field);
    pg::swap_size_estimates(one, other);
    for (HeapTuple tuple : tuples)
        CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
    table_close(catalog, RowExclusiveLock);
    for (const Oid relation : {original, copy})
        InvokeObjectPostAlterHookArg(RelationRelationId, relation, 0, InvalidOid, true);
}

void replace_dependency(Oid relation, ObjectAddress referenced, DependencyType kind)
{
    deleteDependencyRecordsForClass(RelationRelationId, relation, referenced.classId,
                                    static_cast<char>(kind));
    const ObjectAddress dependent{RelationRelationId, relation, 0};
    recordDependencyOn(&dependent, &referenced, kind);
}

void name_toast_after(Oid table)
{
    const Oid toast = toast_of(table);
    if (!OidIsValid(toast))
        return;
    RenameRelationInternal(toast_get_valid_index(toast, AccessExclusiveLock),
                           psprintf("pg_toast_%u_index", table), true, /*is_index=*/true);
    RenameRelationInternal(toast, psprintf("pg_toast_%u", table), true, /*is_index=*/false);
    CommandCounterIncrement();
    ResetRelRewrite(toast);
    CommandCounterIncrement();
}

} // namespace

List* parts_of(Oid table)
{
    List* parts = lcons_oid(table, indexes_of(table));
    const Oid toast = toast_of(table);
    return OidIsValid(toast) ? lappend_oid(parts, toast) : parts;
}

void swap_with_copy(Oid table)
{
    const Oid copy = copy_of(table);
    const List* indexes = indexes_of(table);
    for (int i = 0; i < list_length(indexes); ++i)
        swap_storage(list_nth_oid(indexes, i), copy_of(list_nth_oid(indexes, i)));
    swap_storage(table, copy);
    CommandCounterIncrement();

    replace_dependency(
        table, {AccessMethodRelationId, pg::class_field(table, &FormData_pg_class::relam), 0},
        DEPENDENCY_NORMAL);
    for (const Oid owner : {table, copy})
        if (const Oid toast = toast_of(owner))
            replace_dependency(toast, {RelationRelationId, owner, 0}, DEPENDENCY_INTERNAL);
    CommandCounterIncrement();
    drop_copy_of(table);
    name_toast_after(table);
    if (state_of(table) == Target::encrypted) {
        keys::record_encryption(table);
        statistics::seal_converted(table);
    }
}

} // namespace tde::conversion
