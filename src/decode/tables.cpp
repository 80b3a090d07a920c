#include "tdeoutput/decode/tables.hpp"

#include "tdeoutput/keys/key_store.hpp"

extern "C" {
#include "catalog/pg_proc.h"
}

namespace tde::decode {
namespace {

// The handler's link symbol, which unlike the names of the method and the function never changes.
std::string_view handler_symbol(Relation relation)
{
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(relation->rd_amhandler));
    if (tuple == nullptr)
        elog(ERROR, "cache lookup failed for function %u", relation->rd_amhandler);
    bool is_null = false;
    const char* symbol =
        TextDatumGetCString(SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &is_null));
    ReleaseSysCache(tuple);
    return symbol;
}

Format format_of(Relation relation)
{
    // Release 1.0 did not mark its deletions there. The name spares other views a lock on
    // pg_depend.
    if (relation->rd_rel->relkind == RELKIND_MATVIEW &&
        strcmp(RelationGetRelationName(relation), "key_store") == 0 &&
        relation->rd_id == keys::key_store_oid())
        return Format::key_store;
    if (relation->rd_amhandler == F_HEAP_TABLEAM_HANDLER)
        return Format::plain;
    const std::string_view symbol = handler_symbol(relation);
    if (symbol == "tdeoutput_heap_handler")
        return Format::tde_heap;
    if (symbol == "pg_tdeam_basic_handler")
        return Format::pg_tde;
    // Later releases gave this name to the block-level method, which writes rows as heap does.
    if (symbol == "pg_tdeam_handler" &&
        relation->rd_tableam->tuple_insert != GetHeapamTableAmRoutine()->tuple_insert)
        return Format::pg_tde_alpha;
    return Format::plain;
}

void release(Table& table)
{
    if (table.memory != nullptr)
        MemoryContextDelete(table.memory);
    const Oid oid = table.oid;
    table = {};
    table.oid = oid;
}

} // namespace

void TableCache::look_up(Relation relation)
{
    last_ = nullptr;
    if (tables_ == nullptr) {
        HASHCTL control{};
        control.keysize = sizeof(Oid);
        control.entrysize = sizeof(Table);
        control.hcxt = context_->context;
        tables_ =
            hash_create("tdeoutput tables", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    }
    if (hash_get_num_entries(tables_) > entry_limit_)
        drop_invalid_entries();

    bool found = false;
    auto& table = *static_cast<Table*>(hash_search(tables_, &relation->rd_id, HASH_ENTER, &found));
    if (!found)
        table.memory = nullptr;
    if (!found || table.epoch != epoch_)
        build(table, relation);
    last_ = &table;
}

void TableCache::build(Table& table, Relation relation)
{
    release(table);
    // Blocks that never grow, since a stream may have tens of thousands of these.
    table.memory = AllocSetContextCreate(context_->context, "tdeoutput table", 0,
                                         ALLOCSET_SMALL_INITSIZE, ALLOCSET_SMALL_INITSIZE);
    MemoryContext scratch =
        AllocSetContextCreate(table.memory, "tdeoutput look-ups", ALLOCSET_SMALL_SIZES);
    MemoryContext previous = MemoryContextSwitchTo(scratch);
    table.format = format_of(relation);
    MemoryContextSwitchTo(table.memory);
    if (table.format != Format::plain)
        table.columns = pg::describe_columns(RelationGetDescr(relation));
    MemoryContextSwitchTo(previous);
    MemoryContextDelete(scratch);
    table.epoch = epoch_;
}

// Dropped tables would otherwise stay for the life of the stream.
void TableCache::drop_invalid_entries()
{
    HASH_SEQ_STATUS scan;
    hash_seq_init(&scan, tables_);
    while (auto* table = static_cast<Table*>(hash_seq_search(&scan))) {
        if (table->epoch != epoch_) {
            release(*table);
            hash_search(tables_, &table->oid, HASH_REMOVE, nullptr);
        }
    }
    entry_limit_ = 1000 + 2 * hash_get_num_entries(tables_);
}

void TableCache::invalidate(Oid relation)
{
    if (!OidIsValid(relation))
        ++epoch_;
    else if (tables_ != nullptr)
        if (auto* table = static_cast<Table*>(hash_search(tables_, &relation, HASH_FIND, nullptr)))
            table->epoch = never;
}

} // namespace tde::decode
