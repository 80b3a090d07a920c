#include "tdeoutput/keys/key_cache.hpp"

#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/registry.hpp"

namespace tde::keys {
namespace {

pg::Registry<void (*)()> wipe_listeners;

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

void on_wipe(void (*listener)())
{
    wipe_listeners.add(listener);
}

KeyCache::KeyCache(void (*before_search)()) : older_(newest_), before_search_(before_search)
{
    newest_ = this;
}

KeyCache::~KeyCache()
{
    KeyCache** link = &newest_;
    while (*link != this)
        link = &(*link)->older_;
    *link = older_;
}

void KeyCache::make_backend_cache()
{
    backend_cache_ = pg::make_owned<KeyCache>(TopMemoryContext);
}

UnwrappedKey* KeyCache::unwrap(const std::optional<KeyRecord>& record, Failure& failure) noexcept
{
    UnwrappedKey* key = nullptr;
    attempt(failure, [&] {
        if (auto row = records_.invalid_row(); row && !record)
            throw Error(Cause::source_damaged,
                        "Row (" + std::to_string(BlockIdGetBlockNumber(&row->ip_blkid)) + "," +
                            std::to_string(row->ip_posid) +
                            ") of tde_heap.key_store is not valid, and may be its key.");
        if (!record || record->is_principal())
            throw Error(Cause::row_or_key_wrong,
                        "It names a key that tde_heap.key_store lacks. One of the two is damaged, "
                        "or the key was erased long ago.");
        if (const std::optional<std::time_t> time = record->erased_at())
            throw Error(Cause::key_erased, "The key was retired, and was erased at " +
                                               in_utc(*time) + ", when no known slot needed it.");
        last_ = nullptr; // it may have to make room
        key = ciphers_.add(record->id(), keys::unwrap(*record));
    });
    return key;
}

UnwrappedKey* KeyCache::search(KeyId id, Failure& failure)
{
    std::optional<KeyRecord> failed;
    // The same question would only make us wait for the same answer.
    const auto try_if_news = [&]() -> UnwrappedKey* {
        const std::optional<KeyRecord> record = records_.record_of(id);
        if (!record || (failed && std::ranges::equal(record->bytes(), failed->bytes())))
            return nullptr;
        failed = record;
        return unwrap(record, failure);
    };

    if (UnwrappedKey* key = try_if_news())
        return key;
    if (is_of_slot())
        records_.read_new_rows();
    else
        records_.read_by_index(id);
    if (UnwrappedKey* key = try_if_news())
        return key;

    records_.read_all(SnapshotSelf);
    // A concurrent rotation can hide a row from one scan, and the key of a transaction that is
    // being streamed is not committed yet.
    if (!records_.record_of(id))
        records_.read_all(SnapshotAny);
    return records_.record_of(id) ? try_if_news() : unwrap(std::nullopt, failure);
}

// An answer that was on its way when keys were forgotten does not count, and must not stay where
// other processes would find it.
UnwrappedKey* KeyCache::search_until_undisturbed(KeyId id, Failure& failure)
{
    listen_for_forgetting(forget_if_told);
    for (;;) {
        forget_if_told();
        UnwrappedKey* key = search(id, failure);
        if (key == nullptr || !must_forget())
            return key;
        if (const std::optional<KeyRecord> record = records_.record_of(id))
            pg::run_core("could not forget a principal key",
                         [&] { forget_principal_key(*record); });
        CHECK_FOR_INTERRUPTS();
    }
}

UnwrappedKey* KeyCache::find_unwrapped(KeyId id) noexcept
{
    return temporary_key_ && temporary_key_->id == id ? &*temporary_key_ : ciphers_.find(id);
}

UnwrappedKey* KeyCache::find_slowly(KeyId id, Failure& failure)
{
    // Whoever has locked a page got its keys beforehand, and finishes the page with them.
    if (InterruptHoldoffCount == 0)
        forget_if_told();
    UnwrappedKey* key = find_unwrapped(id);
    if (key == nullptr && !is_of_slot()) {
        key = search_until_undisturbed(id, failure);
    } else if (key == nullptr && !failures_.recall(id, failure)) {
        before_search_();
        const auto start = RecentFailures::Clock::now();
        key = search_until_undisturbed(id, failure);
        if (key == nullptr)
            failures_.note(id, failure, start);
    }
    last_ = key;
    return key;
}

const Secret* KeyCache::find_secret(KeyId id, Failure& failure)
{
    const auto* key = static_cast<const UnwrappedKey*>(find(id, failure));
    return key != nullptr ? &key->secret : nullptr;
}

KeyId KeyCache::key_of(Storage storage, Relation relation)
{
    constexpr int max_reads = 6; // each miss takes another rotation's commit during the reading
    // The lock comes first, so that waiting for it is no reason to do without the index.
    Relation store = open_key_store(AccessShareLock);
    for (int reads = 0; reads <= max_reads; ++reads) {
        if (reads > 1 || (reads == 1 && !records_.read_by_index(storage)))
            records_.read_all(SnapshotSelf);
        // What we remember may be superseded or, since file numbers are reused, another table's.
        const std::optional<RecordCache::Place> place = records_.place_of(storage);
        const std::optional<KeyRecord> record =
            place ? read_key_at(store, place->position) : std::nullopt;
        if (record && record->id() == place->id && record->storage() == storage &&
            record->status().takes_writes()) {
            table_close(store, AccessShareLock);
            return place->id;
        }
    }
    ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("table \"%s\" has no key in tde_heap.key_store", pg::qualified_name(relation)),
            errhint("VACUUM FULL rewrites the table under a new key."));
    pg_unreachable();
}

KeyId KeyCache::temporary_key()
{
    if (temporary_key_)
        return temporary_key_->id;
    KeyId id = 0;
    pg::run_core("could not make a key for temporary tables", [&] {
        id = random_key_id();
        temporary_key_.emplace(id, Secret::random(Gcm::key_size));
    });
    return id;
}

void KeyCache::wipe() noexcept
{
    last_ = nullptr;
    ++wipe_count_;
    ciphers_.clear();
    failures_.clear();
    if (this == backend_cache_)
        for (void (*listener)() : wipe_listeners.entries())
            listener();
}

void KeyCache::forget_if_told() noexcept
{
    if (!must_forget())
        return;
    *forgetting_flag = false;
    for (KeyCache* cache = newest_; cache != nullptr; cache = cache->older_) {
        cache->records_.clear(); // they may name a former principal key, which nobody has revoked
        cache->wipe();
    }
}

void KeyCache::note_store_record(XLogReaderState* record)
{
    pg::Locator file;
    BlockNumber block = 0;
    if (XLogRecGetRmid(record) != RM_HEAP_ID ||
        (XLogRecGetInfo(record) & XLOG_HEAP_OPMASK) != XLOG_HEAP_INSERT)
        return;
    XLogRecGetBlockTag(record, 0, &file, nullptr, &block);
    if (pg::file_id(file).database != MyDatabaseId)
        return;
    pg::run_core("could not note a new key", [&] {
        for (KeyCache* cache = newest_; cache != nullptr; cache = cache->older_)
            if (cache->is_of_slot())
                cache->records_.note_new_row(block);
    });
}

} // namespace tde::keys
