#include "tdeoutput/keys/relation_keys.hpp"

#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/keys/shared_with_copies.hpp"
#include "tdeoutput/keys/store_indexes.hpp"
#include "tdeoutput/pg/locks.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/pages.hpp"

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

// On the table, beside the re-keying's lock.
constexpr uint16 parting_lock_part = 0xFFF0;

// The row stays if the transaction rolls back, and others see it at once.
void freeze_row(Relation store, ItemPointerData position)
{
    const BlockNumber block = ItemPointerGetBlockNumber(&position);
    pg::edit_page(store, block, nullptr, [&](Buffer, Page page) {
        pg::for_each_tuple(store, block, page, [&](HeapTupleData& tuple) {
            if (ItemPointerEquals(&tuple.t_self, &position))
                HeapTupleHeaderSetXminFrozen(tuple.t_data);
        });
        return true;
    });
}

// For a table whose key a copy of the database may share. The new key begins a re-keying, whose
// worker supersedes the old one. It is no part of the transaction: other writers need it now, and
// indexes keep the entries of one that rolls back.
KeyId unshared_write_key(Relation table)
{
    const Storage storage = storage_of(pg::file_of(table));
    Relation store = open_key_store(lock_to_add_keys);
    LockDatabaseObject(RelationRelationId, RelationGetRelid(table), parting_lock_part,
                       ExclusiveLock);
    const std::span<StoredKey> known = read_principal_and_keys_of(store, storage);
    const auto own = std::ranges::find_if(known, [](const StoredKey& key) {
        return !is_principal(key) && key.record.status().takes_writes() &&
               !is_shared(key.record.id());
    });
    const StoredKey key =
        own != known.end() ? *own : add_key(store, known, table, storage, KeyState::starting);
    if (own == known.end()) {
        freeze_row(store, key.position);
        jobs::request_worker();
    }
    UnlockDatabaseObject(RelationRelationId, RelationGetRelid(table), parting_lock_part,
                         ExclusiveLock);
    table_close(store, lock_to_add_keys);
    KeyCache& cache = KeyCache::of_backend();
    pg::run_core("could not remember a key", [&] { cache.remember(key); });
    return key.record.id();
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
    Assert(state == KeyState::active || state == KeyState::queued || state == KeyState::starting);
    const auto found = std::ranges::find_if(known, is_principal);
    const KeyRecord principal =
        found != known.end() ? found->record : adopt_initial_principal_key(store);

    const KeyId id = new_key_id(store);
    StoredKey key{};
    pg::run_core(psprintf("could not make a key for table \"%s\"", pg::qualified_name(table)), [&] {
        key.record = open_provider(principal.provider(), service_access())
                         ->wrap_like({id, Secret::random(Gcm::key_size), storage}, principal);
    });
    key.record.set_status({.state = state});
    key.position = insert_key(store, key.record);
    record_new_key(table, key.record);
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
    // A write after the move would make a key for a file that may never be committed.
    if (std::ranges::any_of(read_principal_and_keys_of(store, from), [](const StoredKey& key) {
            return !is_principal(key) && is_shared(key.record.id());
        }))
        unshared_write_key(table);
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

bool try_keep_out_new_keys(Relation store, Relation table, std::span<const StoredKey> table_keys)
{
    const auto is_news = [&](const StoredKey& key) {
        return !is_principal(key) && key.record.status().is_being_introduced() &&
               std::ranges::none_of(table_keys, [&](const StoredKey& listed) {
                   return listed.record.id() == key.record.id();
               });
    };
    return pg::try_lock_object(MyDatabaseId, RelationRelationId, RelationGetRelid(table),
                               parting_lock_part, ExclusiveLock) &&
           std::ranges::none_of(read_principal_and_keys_of(store, storage_of(pg::file_of(table))),
                                is_news);
}

bool withdraw_shared_keys(Relation store, Relation table, std::span<StoredKey> table_keys)
{
    bool has_any = false;
    for (StoredKey& key : table_keys) {
        const KeyStatus status = key.record.status();
        if ((status.state != KeyState::queued && !status.is_being_introduced()) ||
            !is_shared(key.record.id()))
            continue;
        if (!std::exchange(has_any, true))
            unshared_write_key(table);
        set_status(store, key,
                   status_after(status_after(status, KeyEvent::rekeying_is_cancelled),
                                KeyEvent::new_key_takes_writes));
    }
    return has_any;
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
    KeyId id = cache.key_of(storage_of(file), table);
    if (is_shared(id))
        id = unshared_write_key(table);
    if (table->rd_amcache == nullptr)
        table->rd_amcache = MemoryContextAlloc(CacheMemoryContext, sizeof(RememberedKey));
    *static_cast<RememberedKey*>(table->rd_amcache) = {file, epoch, id};
    return id;
}

} // namespace tde::keys
