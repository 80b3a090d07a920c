#include "tdeoutput/decode/tables.hpp"

#include "tdeoutput/keys/key_store.hpp"

namespace tde::decode {
namespace {

// Release 1.0 did not mark its deletions there. The name spares other views a lock on pg_depend.
bool is_key_store(Relation relation)
{
    return relation->rd_rel->relkind == RELKIND_MATVIEW &&
           strcmp(RelationGetRelationName(relation), "key_store") == 0 &&
           relation->rd_id == keys::key_store_oid();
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
    if (const std::optional<std::size_t> format = find_format(*relation->rd_rel))
        table.format = formats_[*format].get();
    table.is_key_store = is_key_store(relation);
    MemoryContextSwitchTo(table.memory);
    if (table.format != nullptr)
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
