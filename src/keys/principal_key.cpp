#include "tdeoutput/keys/principal_key.hpp"

#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/core/providers/used_names.hpp"
#include "tdeoutput/keys/dumped_name.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/locks.hpp"

extern "C" {
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
}

namespace tde::keys {
namespace {

// Each name has a lock. Two names that share one only make a reservation fail for a while.
constexpr uint16 name_lock_part = 1;

Oid lock_id_of(const char* name)
{
    const std::string_view utf8_name = in_utf8(name);
    return hash_bytes(bytes_of(utf8_name).data(), static_cast<int>(utf8_name.size()));
}

// The key that this one replaces may be destroyed as soon as the commit is visible.
void take_up(const char* name)
{
    LockSharedObject(ExtensionRelationId, lock_id_of(name), name_lock_part, ShareLock);
    ForceSyncCommit();
}

KeyRecord principal_record(KeyProvider& provider, std::string_view name)
{
    return provider.wrap({KeyRecord::principal_id, Secret(Gcm::key_size), {}}, name);
}

// Returns the principal record, and replaces each of `keys` with one under it, in memory.
KeyRecord rewrap(std::span<StoredKey> keys, const char* name, const char* what)
{
    const std::string_view utf8_name = in_utf8(name);
    KeyRecord principal;
    std::array<char, 1400> warning{};
    pg::run_core(what, [&] {
        const std::unique_ptr<KeyProvider> provider = open_provider_for_new_keys();
        provider->take_up(utf8_name).copy(warning.data(), warning.size() - 1);
        principal = principal_record(*provider, utf8_name);
        for (StoredKey& key : keys) {
            KeyRecord& record = key.record;
            if (record.is_erased())
                continue;
            const KeyStatus status = record.status();
            record =
                record.is_principal()
                    ? principal
                    : provider->wrap({record.id(), unwrap(record), record.storage()}, utf8_name);
            record.set_status(status);
        }
    });
    if (warning[0] != '\0')
        ereport(WARNING, errmsg("principal key \"%s\" is another cluster's", name),
                errdetail("%s", warning.data()),
                errhint("For a key of this cluster's own, run tde_heap.set_principal_key() with "
                        "another name."));
    return principal;
}

// If the keyring has gone astray, stop before a new one takes its place, and that of its backups.
void require_keys_in_use()
{
    const std::span<StoredKey> keys = read_unerased_keys();
    if (const auto key = std::ranges::find_if_not(keys, is_principal); key != keys.end())
        pg::run_core("could not fetch the database's principal key",
                     [&] { std::ignore = unwrap(key->record); });
}

// One that is there already stays in use, and may grow.
void refuse_keyring_in_data_directory(const char* path)
{
    bool is_inside = false;
    pg::run_core("could not examine the keyring's path",
                 [&] { is_inside = would_begin_within(path, DataDir); });
    if (is_inside)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("cannot make keyring %s in the data directory", pg::printable_path(path)),
                errdetail("Every base backup would hold the keys along with the data."),
                errhint("Set tde_heap.keyring_file to an absolute path elsewhere, and reload."));
}

void note_use(ProviderType provider, std::string_view utf8_name)
{
    if (Failure failure; !attempt(failure, [&] { note_used_name(provider, utf8_name); }))
        pg::report(LOG, failure, "could not note the name of a principal key");
}

} // namespace

std::string_view in_utf8(const char* name)
{
    return pg_server_to_any(name, static_cast<int>(strlen(name)), PG_UTF8);
}

bool try_reserve_principal_key(const char* name)
{
    return pg::try_lock_object(InvalidOid, ExtensionRelationId, lock_id_of(name), name_lock_part,
                               ExclusiveLock);
}

bool create_principal_key(const char* name, NameCheck check_new_name)
{
    constexpr const char* what = "could not make a principal key";
    require_keys_in_use();
    const std::string_view utf8_name = in_utf8(name);
    const ProviderKind& kind = provider_for_new_keys();
    // KMIP cannot refuse a name that is taken, so the server's sessions take turns.
    LockSharedObject(ExtensionRelationId, InvalidOid, 0, ExclusiveLock);
    bool is_new = false;
    // Looking first also lets a provider that we may only read serve the keys that it has.
    pg::run_core(what, [&] { is_new = !open_provider_for_new_keys()->has(utf8_name); });
    if (is_new) {
        check_new_name(name);
        if (!kind.is_service)
            refuse_keyring_in_data_directory(kind.secret_file());
        pg::run_core(what, [&] { is_new = open_provider_for_new_keys()->create(utf8_name); });
    }
    UnlockSharedObject(ExtensionRelationId, InvalidOid, 0, ExclusiveLock);
    if (is_new)
        record_principal_key(PrincipalEvent::created, kind.type, utf8_name);
    if (is_new)
        ereport(
            NOTICE, errmsg("made principal key \"%s\"", name),
            kind.is_service
                ? errhint("Back up the key service, and let every standby reach it. Without this "
                          "key, encrypted tables cannot be read.")
                : errhint("Back up keyring %s now, and copy it to every standby. Without it, "
                          "encrypted tables cannot be read.",
                          pg::printable_path(kind.secret_file())));
    return is_new;
}

void try_out_principal_key(std::string_view utf8_name)
{
    std::ignore =
        principal_record(*provider_for_new_keys().open(fresh_service_access()), utf8_name);
}

void set_principal_key(const char* name, NameCheck check_new_name)
{
    constexpr const char* what = "could not change the database's principal key";
    take_up(name); // first: whoever has reserved it is about to read the store
    Relation store = open_key_store(lock_to_rotate);
    CommandCounterIncrement(); // rows of an earlier call in this command must be deletable
    const std::span<StoredKey> keys = read_all_keys(store);
    create_principal_key(name, check_new_name);

    const KeyRecord principal = rewrap(keys, name, what);
    for (const StoredKey& key : keys) {
        CHECK_FOR_INTERRUPTS();
        replace_key(store, key.position, key.record);
    }
    const bool is_first = std::ranges::none_of(keys, is_principal);
    if (is_first)
        insert_key(store, principal);
    record_principal_key(is_first ? PrincipalEvent::set : PrincipalEvent::rotated,
                         principal.provider(), principal.principal_name());
    note_use(principal.provider(), principal.principal_name());
    set_dumped_name(name);
    table_close(store, NoLock);
}

void warn_of_missing_principal_key()
{
    // A rotation rewraps all keys in one transaction, so one record speaks for all.
    const std::span<StoredKey> keys = read_unerased_keys();
    if (keys.empty())
        return;
    const KeyRecord& record = keys.front().record;
    note_use(record.provider(), record.principal_name());
    const ServiceAccess access = access_for_check_at_start(record.provider());
    Failure failure;
    if (attempt(failure, [&] { std::ignore = unwrap(record, access); }))
        return;
    const char* name = pnstrdup(record.principal_name().data(), record.principal_name().size());
    pg::report(WARNING, failure,
               psprintf("database \"%s\" cannot be read without principal key %s",
                        get_database_name(MyDatabaseId), pg::printable_path(name)));
}

KeyRecord adopt_initial_principal_key(Relation store)
{
    if (*initial_principal_key == '\0')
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
    const char* name = choose_initial_name();
    take_up(name);
    set_dumped_name(name);
    const KeyRecord principal = rewrap({}, name, "could not set the database's principal key");
    insert_key(store, principal);
    record_principal_key(PrincipalEvent::set, principal.provider(), principal.principal_name());
    note_use(principal.provider(), principal.principal_name());
    return principal;
}

} // namespace tde::keys
