#include "tdeoutput/keys/principal_key.hpp"

#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/settings.hpp"

extern "C" {
#include "catalog/pg_extension.h"
#include "mb/pg_wchar.h"
}

namespace tde::keys {
namespace {

// Databases with different encodings share a provider.
std::string_view in_utf8(const char* name)
{
    return pg_server_to_any(name, static_cast<int>(strlen(name)), PG_UTF8);
}

KeyRecord principal_record(std::string_view name, const Secret& principal_key)
{
    return KeyRecord::wrap(KeyRecord::principal_id, Secret(Gcm::key_size), {},
                           settings::provider_for_new_keys(), name, principal_key);
}

// Replaces each relation key's record with one under the named key, in memory.
void rewrap(std::span<StoredKey> keys, std::string_view name)
{
    const KeyProviders providers = settings::key_providers();
    const ProviderType type = settings::provider_for_new_keys();
    const Secret principal_key = providers.fetch(type, name);
    for (StoredKey& key : keys) {
        KeyRecord& record = key.record;
        record = record.id() == KeyRecord::principal_id
                     ? principal_record(name, principal_key)
                     : KeyRecord::wrap(record.id(), providers.unwrap(record), record.storage(),
                                       type, name, principal_key);
    }
}

bool is_principal(const StoredKey& key)
{
    return key.record.id() == KeyRecord::principal_id;
}

// If the keyring has gone astray, stop before a new one takes its place, and that of its backups.
void require_keys_in_use()
{
    Relation store = open_key_store(AccessShareLock);
    const std::span<StoredKey> keys = read_all_keys(store);
    table_close(store, AccessShareLock);
    if (const auto key = std::ranges::find_if_not(keys, is_principal); key != keys.end())
        pg::run_core("could not fetch the database's principal key",
                     [&] { std::ignore = settings::key_providers().unwrap(key->record); });
}

KeyRecord insert_principal_record(Relation store, const char* name)
{
    const std::string_view utf8_name = in_utf8(name);
    KeyRecord record;
    pg::run_core("could not set the database's principal key", [&] {
        record = principal_record(utf8_name, settings::key_providers().fetch(
                                                 settings::provider_for_new_keys(), utf8_name));
    });
    insert_key(store, record);
    return record;
}

} // namespace

bool create_principal_key(const char* name)
{
    require_keys_in_use();
    const std::string_view utf8_name = in_utf8(name);
    const ProviderType type = settings::provider_for_new_keys();
    // KMIP cannot refuse a name that is taken, so the server's sessions take turns.
    LockSharedObject(ExtensionRelationId, InvalidOid, 0, ExclusiveLock);
    bool is_new = false;
    pg::run_core("could not make a principal key",
                 [&] { is_new = settings::key_providers().create_if_absent(type, utf8_name); });
    UnlockSharedObject(ExtensionRelationId, InvalidOid, 0, ExclusiveLock);
    if (is_new)
        ereport(
            NOTICE, errmsg("made principal key \"%s\"", name),
            type != ProviderType::file
                ? errhint("Back up the key service, and let every standby reach it. Without this "
                          "key, encrypted tables cannot be read.")
                : errhint("Back up keyring \"%s\" now, and copy it to every standby. Without it, "
                          "encrypted tables cannot be read.",
                          settings::keyring_file));
    return is_new;
}

void set_principal_key(const char* name)
{
    constexpr const char* what = "could not change the database's principal key";
    Relation store = open_key_store(lock_to_rotate);
    CommandCounterIncrement(); // rows of an earlier call in this command must be deletable
    const std::span<StoredKey> keys = read_all_keys(store);
    create_principal_key(name);

    const std::string_view utf8_name = in_utf8(name);
    pg::run_core(what, [&] { rewrap(keys, utf8_name); });
    for (const StoredKey& key : keys) {
        CHECK_FOR_INTERRUPTS();
        replace_key(store, key.position, key.record);
    }
    if (std::ranges::none_of(keys, is_principal))
        insert_principal_record(store, name);
    table_close(store, NoLock);
}

KeyRecord adopt_initial_principal_key(Relation store)
{
    if (*settings::initial_principal_key == '\0')
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("this database has no principal key"),
                errhint("A superuser must first run SELECT tde_heap.set_principal_key('main'). To "
                        "restore a dump, set tde_heap.initial_principal_key instead."));

    // The sessions of a parallel restore must not each add a record. They already share the
    // store's lock, so they queue on another.
    LockDatabaseObject(RelationRelationId, RelationGetRelid(store), 0, ExclusiveLock);
    for (const StoredKey& key : read_all_keys(store))
        if (is_principal(key))
            return key.record;
    return insert_principal_record(store, settings::initial_principal_key);
}

} // namespace tde::keys
