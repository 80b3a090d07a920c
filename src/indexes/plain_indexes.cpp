#include "tdeoutput/indexes/plain_indexes.hpp"

#include "tdeoutput/indexes/routine.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/policy/plain_data.hpp"
#include "tdeoutput/policy/requirement.hpp"

extern "C" {
#include "catalog/pg_am.h"
#include "commands/defrem.h"
#include "optimizer/optimizer.h"
}

namespace tde::indexes {
namespace {

bool allows_plain_indexes = false;

struct PlainIndex {
    Oid table;
    Oid method;
    const Bitmapset* columns;
};

// Only these two make indexes in the place of others.
struct Command {
    bool is_reindex;
    bool is_alter_table;
    MemoryContext memory;
    List* dropped; // PlainIndexes
};

Command command{};

// Numbered as pull_varattnos does.
Bitmapset* columns_in(Relation index)
{
    Bitmapset* columns = nullptr;
    pull_varattnos(reinterpret_cast<Node*>(RelationGetIndexExpressions(index)), 1, &columns);
    for (int i = 0; i < index->rd_index->indnatts; ++i)
        if (const AttrNumber column = index->rd_index->indkey.values[i];
            column != InvalidAttrNumber)
            columns = bms_add_member(columns, column - FirstLowInvalidHeapAttributeNumber);
    return columns;
}

const char* describe_columns(Relation index)
{
    const Bitmapset* columns = columns_in(index);
    if (bms_is_empty(columns) || bms_is_member(-FirstLowInvalidHeapAttributeNumber, columns))
        return "values";
    StringInfoData text;
    initStringInfo(&text);
    appendStringInfoString(&text, bms_num_members(columns) > 1 ? "columns" : "column");
    const char* separator = " ";
    for (int i = -1; (i = bms_next_member(columns, i)) >= 0; separator = ", ")
        appendStringInfo(
            &text, "%s\"%s\"", separator,
            get_attname(index->rd_index->indrelid, i + FirstLowInvalidHeapAttributeNumber, false));
    return text.data;
}

void refuse_unless_sealed(Relation index)
{
    if (pg::is_btree(index) && is_in_control())
        return;
    if (pg::is_btree(index))
        refuse_without_control(index);
    ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("index \"%s\" would hold %s of encrypted table \"%s\" in the clear",
                   RelationGetRelationName(index), describe_columns(index),
                   get_rel_name(index->rd_index->indrelid)),
            errdetail("Its access method is %s, and only B-tree indexes are sealed.",
                      get_am_name(index->rd_rel->relam)),
            policy::is_encryption_required()
                ? errhint("Use a B-tree. While tde_heap.require_encryption is on, "
                          "tde_heap.allow_plain_indexes has no effect.")
                : errhint("Use a B-tree. If those values are not secret, a superuser can set "
                          "tde_heap.allow_plain_indexes."));
}

// pg_repack names each copy after the OID of its original, and its copy of a table likewise.
bool is_repacked_copy(Relation index)
{
    constexpr std::string_view prefix = "index_";
    const char* name = RelationGetRelationName(index);
    if (!std::string_view(name).starts_with(prefix))
        return false;
    const Oid original_oid = atooid(name + prefix.size());
    const Oid table = IndexGetRelation(original_oid, true);
    const Oid own_table = index->rd_index->indrelid;
    if (original_oid == RelationGetRelid(index) || !keys::is_tde_heap_table(table) ||
        (own_table != table && own_table != get_relname_relid(psprintf("table_%u", table),
                                                              get_namespace_oid("repack", true))))
        return false;
    Relation original = index_open(original_oid, AccessShareLock);
    const bool is_same =
        original->rd_rel->relam == index->rd_rel->relam &&
        bms_equal(columns_in(original), columns_in(index)) &&
        equal(RelationGetIndexExpressions(original), RelationGetIndexExpressions(index)) &&
        equal(RelationGetIndexPredicate(original), RelationGetIndexPredicate(index));
    index_close(original, AccessShareLock);
    return is_same;
}

bool replaces_dropped_index(Relation index)
{
    const ListCell* cell = nullptr;
    foreach (cell, command.dropped) {
        const auto* dropped = static_cast<const PlainIndex*>(lfirst(cell));
        if (dropped->table == index->rd_index->indrelid &&
            dropped->method == index->rd_rel->relam &&
            bms_equal(dropped->columns, columns_in(index)))
            return true;
    }
    return false;
}

void examine_new_index(Oid index_oid, bool is_internal)
{
    CommandCounterIncrement(); // as the server is about to
    Relation index = index_open(index_oid, NoLock);
    if (!is_internal || !replaces_dropped_index(index)) {
        if (!keys::is_tde_heap_table(index->rd_index->indrelid))
            policy::refuse_index_of_plain_table(index);
        else if (!pg::is_btree(index) && !is_repacked_copy(index))
            refuse_unless_sealed(index);
    }
    index_close(index, NoLock);
}

// Its indexes are as the command leaves them, and no row has been copied yet.
void examine_table_to_encrypt(Oid table_oid)
{
    Relation table = table_open(table_oid, NoLock);
    const List* indexes = RelationGetIndexList(table);
    const ListCell* cell = nullptr;
    foreach (cell, indexes) {
        Relation index = index_open(lfirst_oid(cell), AccessShareLock);
        refuse_unless_sealed(index);
        index_close(index, AccessShareLock);
    }
    table_close(table, NoLock);
}

} // namespace

void define_settings()
{
    DefineCustomBoolVariable(
        "tde_heap.allow_plain_indexes",
        "Allows new indexes that hold an encrypted table's values in the clear.",
        "Those are all but B-trees.", &allows_plain_indexes, false, PGC_SUSET, 0, nullptr, nullptr,
        nullptr);
}

void watch_rebuilds(Node* statement, pg::RunCommand run)
{
    const Command outer =
        std::exchange(command, {IsA(statement, ReindexStmt), IsA(statement, AlterTableStmt),
                                CurrentMemoryContext, NIL});
    PG_TRY();
    {
        run();
    }
    PG_FINALLY();
    {
        command = outer;
    }
    PG_END_TRY();
}

void note_dropped_index(Oid relation)
{
    if (!command.is_alter_table || get_rel_relkind(relation) != RELKIND_INDEX)
        return;
    Relation index = index_open(relation, NoLock);
    MemoryContext previous = MemoryContextSwitchTo(command.memory);
    command.dropped =
        lappend(command.dropped,
                new (palloc(sizeof(PlainIndex)))
                    PlainIndex{index->rd_index->indrelid, index->rd_rel->relam, columns_in(index)});
    MemoryContextSwitchTo(previous);
    index_close(index, NoLock);
}

void refuse_new_plain_indexes(Oid relation, bool is_internal)
{
    if (IsBinaryUpgrade)
        return;
    const bool is_required = policy::is_encryption_required();
    if (allows_plain_indexes && !is_required)
        return;
    Relation created = RelationIdGetRelation(relation);
    if (created == nullptr)
        return;
    FormData_pg_class row{};
    memcpy(&row, created->rd_rel, CLASS_TUPLE_SIZE);
    RelationClose(created);

    if (row.relkind == RELKIND_INDEX && !command.is_reindex && !IsToastClass(&row) &&
        (row.relam != BTREE_AM_OID || is_required))
        examine_new_index(relation, is_internal);
    else if (OidIsValid(row.relrewrite) && keys::is_tde_heap_table(row) &&
             !keys::is_tde_heap_table(row.relrewrite))
        examine_table_to_encrypt(row.relrewrite);
}

void refuse_plain_indexes_of(Oid table)
{
    if (!allows_plain_indexes)
        examine_table_to_encrypt(table);
}

void refuse_plain_btree_build(Relation index)
{
    // amcheck scans the table too, for an index that has pages.
    if (pg::is_btree(index) && !IsBinaryUpgrade && RelationGetNumberOfBlocks(index) == 0)
        refuse_without_control(index);
}

} // namespace tde::indexes
