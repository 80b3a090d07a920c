#include "tdeoutput/statistics/statistics_key.hpp"

#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/keys/shared_with_copies.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::statistics {
namespace {

std::span<keys::StoredKey> read_principal_and_keys(Oid table)
{
    Relation store = keys::open_key_store(AccessShareLock);
    const auto known = keys::read_principal_and_keys_of(store, statistics_of(table));
    table_close(store, AccessShareLock);
    return known;
}

std::optional<keys::StoredKey> find_unshared_key(Oid table)
{
    const auto known = read_principal_and_keys(table);
    const auto found = std::ranges::find_if(known, [](const keys::StoredKey& key) {
        return !keys::is_principal(key) && !keys::is_shared(key.record.id());
    });
    return found != known.end() ? std::optional(*found) : std::nullopt;
}

keys::StoredKey make_key(Relation table)
{
    // A copy of the database shares that key. A worker reseals what this command leaves under it.
    if (has_key(RelationGetRelid(table))) {
        supersede_key(RelationGetRelid(table));
        jobs::request_worker_after(jobs::Outcome::any);
    }
    const Storage owner = statistics_of(RelationGetRelid(table));
    Relation store = keys::open_key_store(keys::lock_to_add_keys);
    const keys::StoredKey key = keys::add_key(store, keys::read_principal_and_keys_of(store, owner),
                                              table, owner, KeyState::active);
    table_close(store, NoLock);
    return key;
}

// The statistics of a table that is plain again outlive the extension. The whole test scans two
// catalogs, which is too slow for each estimate.
bool has_key_store()
{
    static Oid known = InvalidOid;
    if (!OidIsValid(known) || !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(known)))
        known = keys::key_store_oid();
    return OidIsValid(known);
}

} // namespace

KeyId key_for(Relation table)
{
    keys::KeyCache& cache = keys::KeyCache::of_backend();
    if (RelationUsesLocalBuffers(table))
        return cache.temporary_key();
    const std::optional<keys::StoredKey> found = find_unshared_key(RelationGetRelid(table));
    const keys::StoredKey key = found ? *found : make_key(table);
    pg::run_core("could not remember a key", [&] { cache.remember(key); });
    return key.record.id();
}

bool has_key(Oid table)
{
    return !std::ranges::all_of(read_principal_and_keys(table), keys::is_principal);
}

bool retire_key(Oid table)
{
    if (!has_key(table))
        return false;
    Relation store = keys::open_key_store(keys::lock_to_add_keys);
    CommandCounterIncrement(); // the key may be this command's own
    for (keys::StoredKey& key : keys::read_principal_and_keys_of(store, statistics_of(table))) {
        if (key.record.is_principal())
            continue;
        key.record.set_status(status_after(key.record.status(), KeyEvent::owner_is_gone));
        keys::replace_key(store, key.position, key.record);
    }
    table_close(store, NoLock);
    return true;
}

void supersede_key(Oid table)
{
    Relation store = keys::open_key_store(keys::lock_to_add_keys);
    for (keys::StoredKey& key : keys::read_principal_and_keys_of(store, statistics_of(table)))
        if (!key.record.is_principal())
            keys::set_status(store, key,
                             status_after(key.record.status(), KeyEvent::new_key_takes_writes));
    table_close(store, NoLock);
}

Gcm* find_cipher(KeyId key, Failure& failure)
{
    static RecentFailures* failures = nullptr;
    if (failures == nullptr)
        failures = pg::make_owned<RecentFailures>(TopMemoryContext);
    if (failures->recall(key, failure))
        return nullptr;
    if (!has_key_store()) {
        failure.set(Cause::not_configured, "This database has no tde_heap.key_store.");
        return nullptr;
    }
    const auto start = RecentFailures::Clock::now();
    Gcm* cipher = keys::KeyCache::of_backend().find(key, failure);
    if (cipher == nullptr) {
        CHECK_FOR_INTERRUPTS(); // the failure may be a cancelled call
        failures->note(key, failure, start);
    }
    return cipher;
}

} // namespace tde::statistics
