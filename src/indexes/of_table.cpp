#include "tdeoutput/indexes/of_table.hpp"

#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/indexes/routine.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "catalog/pg_am.h"

TDE_SQL_FUNCTION(tdeoutput_index_is_sealed);
}

namespace tde::indexes {
namespace {

template <typename Test>
bool all_indexes(Relation table, const Test& test)
{
    List* indexes = RelationGetIndexList(table);
    bool passes = true;
    for (int i = 0; passes && i < list_length(indexes); ++i) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
        passes = !index->rd_index->indisready || test(index);
        index_close(index, AccessShareLock);
    }
    list_free(indexes);
    return passes;
}

} // namespace

bool can_vacuum_indexes(Relation table)
{
    return all_indexes(table, [&](Relation index) {
        const char* what =
            psprintf("skipping the indexes of table \"%s\"", pg::qualified_name(table));
        if (!is_in_control() && has_label(index)) {
            ereport(WARNING, errmsg("%s: sealed indexes do not work on this server", what),
                    errhint("Add tdeoutput to shared_preload_libraries, and restart the server."));
            return false;
        }
        SealedIndex* sealed = sealed_index_of(index);
        Failure failure;
        if (sealed == nullptr || sealed->keys().try_load_again(failure))
            return true;
        pg::report(WARNING, failure, what);
        return false;
    });
}

void discount_labels(Oid table, const RelOptInfo& relation)
{
    if (relation.indexlist == NIL || !is_in_control() ||
        pg::class_field(table, &FormData_pg_class::relam) == HEAP_TABLE_AM_OID)
        return;
    const ListCell* cell = nullptr;
    foreach (cell, relation.indexlist) {
        auto* info = static_cast<IndexOptInfo*>(lfirst(cell));
        if (info->hypothetical || info->pages <= label_block_count)
            continue;
        Relation index = index_open(info->indexoid, NoLock);
        if (sealed_index_of(index) != nullptr)
            info->pages -= label_block_count;
        index_close(index, NoLock);
    }
}

void require_protected_indexes(Relation table)
{
    if (!is_in_control())
        all_indexes(table, [](Relation index) { return sealed_index_of(index) == nullptr; });
}

} // namespace tde::indexes

// Null if there is no such index, or this server has no file of it.
Datum tdeoutput_index_is_sealed(PG_FUNCTION_ARGS)
{
    Relation index = try_relation_open(PG_GETARG_OID(0), AccessShareLock);
    if (index == nullptr)
        PG_RETURN_NULL();
    const bool is_known = index->rd_rel->relkind == RELKIND_INDEX &&
                          (!tde::pg::is_btree(index) || (tde::indexes::has_readable_file(index) &&
                                                         RelationGetNumberOfBlocks(index) > 0));
    const bool is_sealed = tde::indexes::has_label(index);
    relation_close(index, AccessShareLock);
    if (!is_known)
        PG_RETURN_NULL();
    PG_RETURN_BOOL(is_sealed);
}
