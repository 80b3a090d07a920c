#include "tdeoutput/keys/key_cache.hpp"

#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::keys {
namespace {

constexpr std::size_t max_ciphers = 16384; // bounds a process that outlives very many tables

std::string in_utc(std::time_t time)
{
    std::tm parts{};
    gmtime_r(&time, &parts);
    std::array<char, 40> text{};
    return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", &parts)};
}

} // namespace

KeyId random_key_id()
{
    KeyId id = KeyRecord::principal_id;
    while (id == KeyRecord::principal_id)
        fill_random(bytes_at(&id, sizeof id));
    return id;
}

void KeyCache::make_backend_cache()
{
    backend_cache_ = pg::make_owned<KeyCache>(TopMemoryContext);
}

void KeyCache::remember(const StoredKey& key)
{
    records_.insert_or_assign(key.record.id(), text_of(key.record.bytes()));
    if (key.record.status().takes_writes())
        places_.insert_or_assign(key.record.storage(), Place{key.record.id(), key.position});
}

// One pass serves all tables. A live row is better than any other version of it, which may be
// wrapped by a principal key that is gone.
void KeyCache::read_store(Snapshot snapshot)
{
    const bool sees_only_live_rows = snapshot == SnapshotSelf;
    if (sees_only_live_rows) {
        records_.clear();
        places_.clear();
        invalid_row_.reset();
    }
    for (StoreReader reader(snapshot); const auto rows = reader.next_page();)
        pg::run_core("could not read tde_heap's keys", [&] {
            for (const auto& [record, position] : *rows) {
                if (!record)
                    invalid_row_ = position;
                else if (record->is_erased() && !record->erased_at())
                    continue;
                else if (sees_only_live_rows)
                    remember({*record, position});
                else
                    records_.try_emplace(record->id(), text_of(record->bytes()));
            }
        });
}

std::optional<KeyRecord> KeyCache::record_of(KeyId id) const noexcept
{
    const auto found = records_.find(id);
    return found != records_.end() ? KeyRecord::parse(bytes_of(found->second)) : std::nullopt;
}

Gcm* KeyCache::unwrap(KeyId id, Failure& failure) noexcept
{
    Gcm* cipher = nullptr;
    attempt(failure, [&] {
        const std::optional<KeyRecord> record = record_of(id);
        if (!record && invalid_row_)
            throw Error(Cause::source_damaged,
                        "Row (" + std::to_string(BlockIdGetBlockNumber(&invalid_row_->ip_blkid)) +
                            "," + std::to_string(invalid_row_->ip_posid) +
                            ") of tde_heap.key_store is not valid, and may be its key.");
        if (!record || id == KeyRecord::principal_id)
            throw Error(Cause::row_or_key_wrong,
                        "It names a key that tde_heap.key_store lacks. One of the two is damaged, "
                        "or the key was erased long ago.");
        if (const std::optional<std::time_t> time = record->erased_at())
            throw Error(Cause::key_erased, "The key was retired, and was erased at " +
                                               in_utc(*time) + ", when no known slot needed it.");
        Secret key = keys::unwrap(*record);
        if (ciphers_.size() >= max_ciphers)
            wipe();
        cipher = &ciphers_.try_emplace(id, std::move(key)).first->second;
    });
    return cipher;
}

Gcm* KeyCache::search(KeyId id, Failure& failure)
{
    if (Gcm* cipher = unwrap(id, failure))
        return cipher;
    const std::optional<KeyRecord> failed = record_of(id);
    read_store(SnapshotSelf);
    // A concurrent rotation can hide a row from one scan, and the key of a transaction that is
    // being streamed is not committed yet.
    if (!records_.contains(id))
        read_store(SnapshotAny);
    // The same question would only make us wait for the same answer.
    const bool has_news =
        !failed || !records_.contains(id) || records_.find(id)->second != text_of(failed->bytes());
    return has_news ? unwrap(id, failure) : nullptr;
}

Gcm* KeyCache::find_slowly(KeyId id, Failure& failure)
{
    Gcm* cipher = nullptr;
    if (temporary_cipher_ && id == temporary_id_) {
        cipher = &*temporary_cipher_;
    } else if (const auto found = ciphers_.find(id); found != ciphers_.end()) {
        cipher = &found->second;
    } else if (before_search_ == nullptr) {
        cipher = search(id, failure);
    } else if (!failures_.recall(id, failure)) {
        before_search_();
        const auto start = RecentFailures::Clock::now();
        cipher = search(id, failure);
        if (cipher == nullptr)
            failures_.note(id, failure, start);
    }
    last_id_ = id;
    last_cipher_ = cipher;
    return cipher;
}

const Secret* KeyCache::find_secret(KeyId id, Failure& failure)
{
    const auto* key = static_cast<const Key*>(find(id, failure));
    return key != nullptr ? &key->secret : nullptr;
}

KeyId KeyCache::key_of(Storage storage, Relation relation)
{
    constexpr int max_scans = 5; // each miss takes another rotation's commit during the scan
    for (int scans = 0; scans <= max_scans; ++scans) {
        if (scans > 0)
            read_store(SnapshotSelf);
        const auto found = places_.find(storage);
        if (found == places_.end())
            continue;
        // What we remember may be superseded or, since file numbers are reused, another table's.
        const Place place = found->second;
        Relation store = open_key_store(AccessShareLock);
        const std::optional<KeyRecord> record = read_key_at(store, place.position);
        table_close(store, AccessShareLock);
        if (record && record->id() == place.id && record->storage() == storage &&
            record->status().takes_writes())
            return place.id;
    }
    ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("table \"%s\" has no key in tde_heap.key_store", pg::qualified_name(relation)),
            errhint("VACUUM FULL rewrites the table under a new key."));
    pg_unreachable();
}

KeyId KeyCache::temporary_key()
{
    if (!temporary_cipher_)
        pg::run_core("could not make a key for temporary tables", [&] {
            temporary_id_ = random_key_id();
            temporary_cipher_.emplace(Secret::random(Gcm::key_size));
        });
    return temporary_id_;
}

void KeyCache::wipe() noexcept
{
    last_cipher_ = nullptr;
    ++wipe_count_;
    ciphers_.clear();
    failures_.clear();
}

} // namespace tde::keys
