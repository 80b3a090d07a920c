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
    if (table.columns.data() != nullptr)
        pg::free_columns(table.columns);
    if (table.encoder != nullptr)
        table.encoder->destroy();
    const Oid oid = table.oid;
    table = {};
    table.oid = oid;
}

HTAB* make_map_by_oid(const char* name, Size entry_size, MemoryContext memory)
{
    HASHCTL control{};
    control.keysize = sizeof(Oid);
    control.entrysize = entry_size;
    control.hcxt = memory;
    return hash_create(name, 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

} // namespace

// One memory context serves all tables, since a stream may have tens of thousands.
void TableCache::start_anew()
{
    tables_ = nullptr;
    if (memory_ == nullptr)
        memory_ = AllocSetContextCreate(context_->context, "tdeoutput tables", 0,
                                        ALLOCSET_DEFAULT_INITSIZE, ALLOCSET_DEFAULT_INITSIZE);
    MemoryContextReset(memory_);
    types_ = make_map_by_oid("tdeoutput types", sizeof(Type), memory_);
    tables_ = make_map_by_oid("tdeoutput tables", sizeof(Table), memory_);
    memory_epoch_ = epoch_;
}

void TableCache::look_up(Relation relation)
{
    last_ = nullptr;
    if (memory_epoch_ != epoch_)
        start_anew();
    if (hash_get_num_entries(tables_) > entry_limit_)
        drop_invalid_entries();

    bool found = false;
    auto& table = *static_cast<Table*>(hash_search(tables_, &relation->rd_id, HASH_ENTER, &found));
    if (!found) {
        table = {};
        table.oid = relation->rd_id;
    }
    if (table.epoch != epoch_)
        build(table, relation);
    last_ = &table;
}

void TableCache::build(Table& table, Relation relation)
{
    release(table);
    MemoryContext scratch =
        AllocSetContextCreate(memory_, "tdeoutput look-ups", ALLOCSET_SMALL_SIZES);
    MemoryContext previous = MemoryContextSwitchTo(scratch);
    if (const std::optional<std::size_t> format = find_format(*relation->rd_rel))
        table.format = formats_[*format].get();
    table.is_key_store = is_key_store(relation);
    MemoryContextSwitchTo(memory_);
    if (table.format != nullptr)
        table.columns = pg::describe_columns(RelationGetDescr(relation));
    MemoryContextSwitchTo(previous);
    MemoryContextDelete(scratch);
    table.epoch = epoch_;
}

RowEncoder& TableCache::encoder_of(Table& table, Relation relation, bool is_binary)
{
    if (table.encoder != nullptr) [[likely]]
        return *table.encoder;
    MemoryContext previous = MemoryContextSwitchTo(memory_);
    table.encoder = RowEncoder::make(relation, [&](Oid oid) {
        auto* type = static_cast<Type*>(hash_search(types_, &oid, HASH_FIND, nullptr));
        if (type == nullptr) {
            const ValueEncoder values(oid, is_binary); // first, since it may fail
            type = static_cast<Type*>(hash_search(types_, &oid, HASH_ENTER, nullptr));
            type->values = values;
        }
        return &type->values;
    });
    MemoryContextSwitchTo(previous);
    return *table.encoder;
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
