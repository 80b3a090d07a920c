#include "tdeoutput/keys/relation_keys.hpp"

#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/settings.hpp"

namespace tde::keys {
namespace {

// In the relation's cache entry, which an invalidation frees.
struct RememberedKey {
    pg::FileId file;
    KeyId id;
};

struct Survey {
    std::optional<KeyRecord> principal;
    std::optional<StoredKey> wanted;
};

// Finds the principal key's record and the key of `wanted`. If a file that is long gone had the
// number of `claimed`, its key gives that up; slots can still find it by id.
Survey survey_and_claim(Relation store, Storage claimed, std::optional<Storage> wanted)
{
    Survey survey;
    std::optional<StoredKey> former;
    KeyScan scan(store);
    while (const std::optional<StoredKey> key = scan.next()) {
        if (key->record.id() == KeyRecord::principal_id)
            survey.principal = key->record;
        else if (key->record.storage() == claimed)
            former = key;
        else if (key->record.storage() == wanted)
            survey.wanted = key;
    }
    if (former) {
        former->record.set_storage({});
        replace_key(store, former->position, former->record);
    }
    return survey;
}

} // namespace

void create_key(Relation table, const pg::FileId& file)
{
    const char* what = psprintf("could not make a key for table \"%s\"", pg::qualified_name(table));
    Relation store = open_key_store(lock_to_add_keys);
    std::optional<KeyRecord> principal = survey_and_claim(store, storage_of(file), {}).principal;
    if (!principal)
        principal = adopt_initial_principal_key(store);

    StoredKey key{};
    pg::run_core(what, [&] {
        key.record = KeyRecord::wrap(
            random_key_id(), Secret::random(Gcm::key_size), storage_of(file), principal->provider(),
            principal->principal_name(), settings::key_providers().principal_key_of(*principal));
    });
    key.position = insert_key(store, key.record);
    table_close(store, NoLock);
    KeyCache& cache = KeyCache::of_backend();
    pg::run_core(what, [&] { cache.remember(key); });
}

void move_key(Relation table, const pg::FileId& file)
{
    Relation store = open_key_store(lock_to_add_keys);
    // The row may be this command's own, which only a later command can delete.
    CommandCounterIncrement();
    std::optional<StoredKey> key =
        survey_and_claim(store, storage_of(file), storage_of(pg::file_of(table))).wanted;
    if (key) {
        key->record.set_storage(storage_of(file));
        replace_key(store, key->position, key->record);
    }
    table_close(store, NoLock);
}

KeyId current_key(Relation table)
{
    KeyCache& cache = KeyCache::of_backend();
    if (RelationUsesLocalBuffers(table))
        return cache.temporary_key();

    const pg::FileId file = pg::file_of(table);
    if (const auto* known = static_cast<const RememberedKey*>(table->rd_amcache);
        known != nullptr && known->file == file)
        return known->id;
    const KeyId id = cache.key_of(storage_of(file), table);
    if (table->rd_amcache == nullptr)
        table->rd_amcache = MemoryContextAlloc(CacheMemoryContext, sizeof(RememberedKey));
    *static_cast<RememberedKey*>(table->rd_amcache) = {file, id};
    return id;
}

} // namespace tde::keys
