#include "tdeoutput/keys/relation_keys.hpp"

#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/keys/store_indexes.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::keys {
namespace {

// In the relation's cache entry, which an invalidation frees.
struct RememberedKey {
    pg::FileId file;
    std::uint64_t epoch;
    KeyId id;
};

// Goes up when some table has another key for its writes.
std::atomic<std::uint64_t>* write_key_epoch = nullptr;

// The file's number is free, so any key that has it is that of a file that is gone.
void retire_if_former_key(Relation store, StoredKey key, Storage claimed)
{
    if (!is_key_of(key.record, claimed))
        return;
    key.record.set_status(status_after(key.record.status(), KeyEvent::owner_is_gone));
    replace_key(store, key.position, key.record);
}

} // namespace

bool is_key_of(const KeyRecord& record, Storage storage)
{
    return !record.is_principal() && record.storage() == storage &&
           record.status().state != KeyState::retired;
}

std::span<StoredKey> read_principal_and_keys_of(Relation store, Storage storage)
{
    const auto is_wanted = [&](const KeyRecord& record) {
        return record.is_principal() || is_key_of(record, storage);
    };
    const auto principal = look_up(store, KeyRecord::principal_id);
    const auto owned = look_up(store, storage);
    if (!principal || principal->empty() || !owned)
        return read_keys(store, is_wanted);
    auto* keys = pg::allocate<StoredKey>(principal->size() + owned->size());
    StoredKey* end = keys;
    for (const std::span<StoredKey> found : {*principal, *owned}) {
        end = std::ranges::copy_if(found, end, is_wanted, &StoredKey::record).out;
        pfree(found.data());
    }
    return {keys, end};
}

StoredKey add_key(Relation store, std::span<const StoredKey> known, Relation table, Storage storage,
                  KeyState state)
{
    Assert(state == KeyState::active || state == KeyState::queued);
    const auto found = std::ranges::find_if(known, is_principal);
    const KeyRecord principal =
        found != known.end() ? found->record : adopt_initial_principal_key(store);

    StoredKey key{};
    pg::run_core(psprintf("could not make a key for table \"%s\"", pg::qualified_name(table)), [&] {
        key.record =
            open_provider(principal.provider(), service_access())
                ->wrap_like({random_key_id(), Secret::random(Gcm::key_size), storage}, principal);
    });
    key.record.set_status({.state = state});
    key.position = insert_key(store, key.record);
    return key;
}

void create_key(Relation table, const pg::FileId& file)
{
    const Storage storage = storage_of(file);
    Relation store = open_key_store(lock_to_add_keys);
    const std::span<StoredKey> known = read_principal_and_keys_of(store, storage);
    for (const StoredKey& key : known)
        retire_if_former_key(store, key, storage);
    const StoredKey key = add_key(store, known, table, storage, KeyState::active);
    table_close(store, NoLock);
    KeyCache& cache = KeyCache::of_backend();
    pg::run_core("could not remember a key", [&] { cache.remember(key); });
}

void move_keys(Relation table, const pg::FileId& file)
{
    const Storage from = storage_of(pg::file_of(table));
    const Storage to = storage_of(file);
    Relation store = open_key_store(lock_to_add_keys);
    // A row may be this command's own, which only a later command can delete.
    CommandCounterIncrement();
    for (const StoredKey& key : read_principal_and_keys_of(store, to))
        retire_if_former_key(store, key, to);
    for (StoredKey& key : read_principal_and_keys_of(store, from)) {
        if (is_key_of(key.record, from)) {
            key.record.set_storage(to);
            replace_key(store, key.position, key.record);
        }
    }
    table_close(store, NoLock);
}

constexpr pg::SharedArea write_keys_area{
    .name = "tde_heap write keys 1",
    .size = [] { return sizeof *write_key_epoch; },
    .adopt = [](void* memory) { write_key_epoch = static_cast<decltype(write_key_epoch)>(memory); },
    .initialize = nullptr};

void announce_new_write_key()
{
    ++*write_key_epoch;
}

KeyId current_key(Relation table)
{
    KeyCache& cache = KeyCache::of_backend();
    if (RelationUsesLocalBuffers(table))
        return cache.temporary_key();

    // A re-keying raises the epoch, then waits for the writers that have an id by then.
    GetCurrentTransactionId();
    const std::uint64_t epoch = *write_key_epoch;
    const pg::FileId file = pg::file_of(table);
    if (const auto* known = static_cast<const RememberedKey*>(table->rd_amcache);
        known != nullptr && known->file == file && known->epoch == epoch)
        return known->id;
    const KeyId id = cache.key_of(storage_of(file), table);
    if (table->rd_amcache == nullptr)
        table->rd_amcache = MemoryContextAlloc(CacheMemoryContext, sizeof(RememberedKey));
    *static_cast<RememberedKey*>(table->rd_amcache) = {file, epoch, id};
    return id;
}

} // namespace tde::keys
