#include "tdeoutput/conversion/copy.hpp"

#include "tdeoutput/heap/plaintext_files.hpp"
#include "tdeoutput/pg/catalog.hpp"

extern "C" {
#include "access/relation.h"
#include "access/reloptions.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/pg_am.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_opclass.h"
#include "catalog/storage.h"
#include "catalog/toasting.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "storage/procarray.h"
#include "utils/datum.h"
}

namespace tde::conversion {
namespace {

const char* name_of_copy(Oid original)
{
    return psprintf("%s%u", copy_prefix, original);
}

// A value of variable length from a catalog's row, or 0.
Datum cached_value(int cache, Oid key, AttrNumber column)
{
    HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(key));
    if (tuple == nullptr)
        return 0;
    bool is_null = false;
    const Datum value = SysCacheGetAttr(cache, tuple, column, &is_null);
    const Datum copy = is_null ? 0 : PointerGetDatum(PG_DETOAST_DATUM_COPY(value));
    ReleaseSysCache(tuple);
    return copy;
}

Datum options_of(Oid relation)
{
    return cached_value(RELOID, relation, Anum_pg_class_reloptions);
}

Datum without_autovacuum(Datum options)
{
    DefElem* off = makeDefElem(pstrdup("autovacuum_enabled"),
                               reinterpret_cast<Node*>(makeString(pstrdup("off"))), -1);
    return transformRelOptions(options, lappend(NIL, off), nullptr, nullptr, false, false);
}

void depend_only_on(Oid relation, Oid other)
{
    CommandCounterIncrement();
    deleteDependencyRecordsFor(RelationRelationId, relation, false);
    const ObjectAddress dependent{RelationRelationId, relation, 0};
    const ObjectAddress referenced{RelationRelationId, other, 0};
    recordDependencyOn(&dependent, &referenced, DEPENDENCY_AUTO);
}

template <typename Row, typename Change>
void change_row(Oid catalog, int cache, Oid key, const Change& change)
{
    CommandCounterIncrement();
    Relation relation = table_open(catalog, RowExclusiveLock);
    HeapTuple tuple = SearchSysCacheCopy1(cache, ObjectIdGetDatum(key));
    if (tuple == nullptr)
        elog(ERROR, "cache lookup failed for relation %u", key);
    change(*reinterpret_cast<Row*>(GETSTRUCT(tuple)));
    CatalogTupleUpdate(relation, &tuple->t_self, tuple);
    table_close(relation, RowExclusiveLock);
    CommandCounterIncrement();
}

void set_maintained(Oid index, bool is_maintained)
{
    change_row<FormData_pg_index>(IndexRelationId, INDEXRELID, index, [&](FormData_pg_index& row) {
        row.indisready = row.indisvalid = is_maintained;
    });
}

// A database-wide ANALYZE would put a plain copy's values into the catalogs, to outlast it.
void turn_statistics_off(Oid relation)
{
    CommandCounterIncrement();
    Relation catalog = table_open(AttributeRelationId, RowExclusiveLock);
    int target = Anum_pg_attribute_attstattarget;
    Datum zero = 0;
    bool is_null = false;
    for (AttrNumber column = 1;
         HeapTuple old = SearchSysCache2(ATTNUM, ObjectIdGetDatum(relation), Int16GetDatum(column));
         ++column) {
        HeapTuple tuple =
            heap_modify_tuple_by_cols(old, RelationGetDescr(catalog), 1, &target, &zero, &is_null);
        ReleaseSysCache(old);
        CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
    }
    table_close(catalog, RowExclusiveLock);
    CommandCounterIncrement();
}

void create_index_copy(Relation copy, Oid original)
{
    Relation model = index_open(original, AccessShareLock);
    IndexInfo* info = BuildIndexInfo(model);
    info->ii_Unique = info->ii_NullsNotDistinct = false;
    info->ii_ExclusionOps = info->ii_ExclusionProcs = nullptr;
    info->ii_ExclusionStrats = nullptr;
    List* column_names = NIL;
    for (int i = 0; i < info->ii_NumIndexAttrs; ++i)
        column_names = lappend(column_names, psprintf("column_%d", i + 1));
    auto* classes = reinterpret_cast<oidvector*>(
        DatumGetPointer(cached_value(INDEXRELID, original, Anum_pg_index_indclass)));
    const Oid index = pg::create_index_like(copy, name_of_copy(original), model, info, column_names,
                                            classes->values, options_of(original));
    index_close(model, NoLock);
    depend_only_on(index, RelationGetRelid(copy));
    // Without one of these it could not be opened, not even to drop it.
    const ObjectAddress dependent{RelationRelationId, index, 0};
    for (int i = 0; i < info->ii_NumIndexKeyAttrs; ++i) {
        const ObjectAddress operator_class{OperatorClassRelationId, classes->values[i], 0};
        recordDependencyOn(&dependent, &operator_class, DEPENDENCY_AUTO);
    }
    set_maintained(index, false);
    turn_statistics_off(index);
}

void erase_when_dropped(Oid oid)
{
    Relation relation = relation_open(oid, AccessExclusiveLock);
    heap::note_plaintext_file(pg::file_of(relation));
    relation_close(relation, NoLock);
}

class Description {
public:
    Description() { initStringInfo(&bytes_); }

    template <typename... Values>
    void add(Values... values)
    {
        (append(&values, sizeof values), ...);
    }

    void add_storage(Oid relation)
    {
        const FormData_pg_class row = pg::class_row(relation).value_or(FormData_pg_class{});
        add(relation, row.relfilenode, row.reltablespace, row.relpersistence, row.relam,
            row.relowner, row.reltoastrelid);
    }

    void add_options(Oid relation)
    {
        if (const Datum options = options_of(relation); options != 0)
            append(DatumGetPointer(options), VARSIZE(DatumGetPointer(options)));
    }

    [[nodiscard]] std::string_view bytes() const
    {
        return {bytes_.data, static_cast<std::size_t>(bytes_.len)};
    }

private:
    void append(const void* bytes, std::size_t size)
    {
        appendBinaryStringInfo(&bytes_, static_cast<const char*>(bytes), static_cast<int>(size));
    }

    StringInfoData bytes_{};
};

} // namespace

Oid copy_of(Oid original)
{
    return get_relname_relid(name_of_copy(original), PG_TOAST_NAMESPACE);
}

List* indexes_of(Oid table)
{
    List* indexes = NIL;
    pg::any_row<FormData_pg_index>(IndexRelationId, IndexIndrelidIndexId, nullptr,
                                   {{Anum_pg_index_indrelid, table}},
                                   [&](const FormData_pg_index& index) {
                                       indexes = lappend_oid(indexes, index.indexrelid);
                                       return false;
                                   });
    list_sort(indexes, list_oid_cmp);
    return indexes;
}

bool is_maintained(Oid index)
{
    return pg::any_row<FormData_pg_index>(
        IndexRelationId, IndexRelidIndexId, nullptr, {{Anum_pg_index_indexrelid, index}},
        [](const FormData_pg_index& row) { return row.indisready; });
}

Oid create_copy(Relation table, Target target)
{
    const Oid original = RelationGetRelid(table);
    const Oid toast = table->rd_rel->reltoastrelid;
    // No materialized view is unlogged, and no unlogged table is published.
    const char kind = RelationIsPermanent(table) ? RELKIND_MATVIEW : RELKIND_RELATION;
    const Oid copy = heap_create_with_catalog(
        name_of_copy(original), PG_TOAST_NAMESPACE, table->rd_rel->reltablespace, InvalidOid,
        InvalidOid, InvalidOid, table->rd_rel->relowner,
        target == Target::encrypted ? get_table_am_oid("tde_heap", false) : HEAP_TABLE_AM_OID,
        CreateTupleDescCopy(RelationGetDescr(table)), NIL, kind, table->rd_rel->relpersistence,
        false, false, ONCOMMIT_NOOP, without_autovacuum(options_of(original)),
        /*use_user_acl=*/false,
        /*allow_system_table_mods=*/true, /*is_internal=*/true, original, nullptr);
    depend_only_on(copy, queue_oid());
    // It will hold transaction ids from before its creation.
    const TransactionId horizon = GetOldestNonRemovableTransactionId(table);
    change_row<FormData_pg_class>(RelationRelationId, RELOID, copy, [&](FormData_pg_class& row) {
        row.relfrozenxid = horizon;
        row.relrowsecurity =
            kind == RELKIND_RELATION; // a view that is not populated is unreadable anyway
    });
    turn_statistics_off(copy);
    NewHeapCreateToastTable(copy, options_of(toast), AccessExclusiveLock, toast);

    Relation relation = table_open(copy, NoLock);
    const List* indexes = indexes_of(original);
    for (int i = 0; i < list_length(indexes); ++i)
        create_index_copy(relation, list_nth_oid(indexes, i));
    table_close(relation, NoLock);
    return copy;
}

void vacuum_copy(Oid copy)
{
    Relation relation = table_open(copy, ShareUpdateExclusiveLock);
    VacuumParams parameters{};
    parameters.options = VACOPT_VACUUM;
    parameters.freeze_min_age = parameters.freeze_table_age = -1;
    parameters.multixact_freeze_min_age = parameters.multixact_freeze_table_age = -1;
    parameters.log_min_duration = parameters.nworkers = -1;
    parameters.index_cleanup = VACOPTVALUE_AUTO;
    parameters.truncate = VACOPTVALUE_DISABLED;
    table_relation_vacuum(relation, &parameters, GetAccessStrategy(BAS_VACUUM));
    table_close(relation, NoLock);
}

void empty_index(Oid index)
{
    Relation relation = index_open(index, AccessExclusiveLock);
    RelationTruncate(relation, 0);
    index_close(relation, NoLock);
}

void build_index(Oid copy, Oid index)
{
    Relation table = table_open(copy, ShareLock);
    Relation relation = index_open(index, RowExclusiveLock);
    index_build(table, relation, BuildIndexInfo(relation), /*isreindex=*/true, /*parallel=*/false);
    index_close(relation, NoLock);
    table_close(table, NoLock);
    set_maintained(index, true);
}

void drop_copy_of(Oid table)
{
    const Oid copy = copy_of(table);
    if (!OidIsValid(copy))
        return;
    LockRelationOid(copy, AccessExclusiveLock);
    if (state_of(copy) == Target::plain) {
        List* parts = lappend_oid(indexes_of(copy), copy);
        if (const Oid toast = pg::class_field(copy, &FormData_pg_class::reltoastrelid))
            parts = lappend_oid(parts, toast);
        for (int i = 0; i < list_length(parts); ++i)
            erase_when_dropped(list_nth_oid(parts, i));
    }
    const ObjectAddress object{RelationRelationId, copy, 0};
    performDeletion(&object, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
    CommandCounterIncrement();
}

std::string_view describe_definition(Relation table, Relation copy)
{
    Description description;
    description.add_storage(RelationGetRelid(table));
    description.add_storage(RelationGetRelid(copy));
    description.add_options(table->rd_rel->reltoastrelid);
    description.add(RelationIsUsedAsCatalogTable(table));
    for (int i = 0; i < RelationGetNumberOfAttributes(table); ++i) {
        const FormData_pg_attribute& column = *TupleDescAttr(RelationGetDescr(table), i);
        description.add(column.atttypid, column.atttypmod, column.attcollation, column.attisdropped,
                        column.attstorage, column.attcompression);
    }
    const List* indexes = indexes_of(RelationGetRelid(table));
    for (int i = 0; i < list_length(indexes); ++i) {
        description.add_storage(list_nth_oid(indexes, i));
        description.add(is_maintained(list_nth_oid(indexes, i)));
    }
    return description.bytes();
}

} // namespace tde::conversion
