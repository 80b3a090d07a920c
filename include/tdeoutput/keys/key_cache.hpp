// tde_heap's relation keys by id, unwrapped on first use. An id never changes its meaning, so
// nothing here goes stale.
#pragma once

#include "tdeoutput/core/base/recent_failures.hpp"
#include "tdeoutput/keys/cipher_cache.hpp"
#include "tdeoutput/keys/forgetting.hpp"
#include "tdeoutput/keys/record_cache.hpp"

namespace tde::keys {

class KeyCache {
public:
    // A slot's cache has a `before_search`, which it calls when a key may take time. It answers
    // with a recent failure until it is wiped.
    explicit KeyCache(void (*before_search)() = nullptr);
    KeyCache(const KeyCache&) = delete;
    KeyCache& operator=(const KeyCache&) = delete;
    KeyCache(KeyCache&&) = delete;
    KeyCache& operator=(KeyCache&&) = delete;
    ~KeyCache();

    // The one that queries use, which lives until the process exits.
    static KeyCache& of_backend()
    {
        if (backend_cache_ == nullptr) [[unlikely]]
            make_backend_cache();
        return *backend_cache_;
    }

    // Null with the reason in `failure`. The cipher is valid until the next call, or until the
    // process takes in invalidations, as with any lock or catalog look-up.
    Gcm* find(KeyId id, Failure& failure)
    {
        return last_ != nullptr && last_->id == id && !must_forget() ? last_
                                                                     : find_slowly(id, failure);
    }

    // The key itself, to derive others from. Otherwise as find().
    const Secret* find_secret(KeyId id, Failure& failure);

    // Goes up with each wipe, after which no derived key may be used either. It does so as soon as
    // tde_heap.forget_keys() calls for one.
    [[nodiscard]] std::uint64_t wipe_count() const noexcept
    {
        return wipe_count_ + (must_forget() ? 1 : 0);
    }

    // The key for writes. Raises an error if the storage has none.
    KeyId key_of(Storage storage, Relation relation);

    // Spares the maker of a key a search for it. Core code: may throw.
    void remember(const StoredKey& key) { records_.remember(key); }

    // For this backend's temporary tables. It exists only in memory, so it is never wiped.
    KeyId temporary_key();

    void wipe() noexcept;

    // Wipes all caches of the process if tde_heap.forget_keys() has asked. No cipher may be in use.
    static void forget_if_told() noexcept;

    // For a WAL record with key_store_origin. It tells the slots' caches where to find new keys.
    static void note_store_record(XLogReaderState* record);

private:
    static void make_backend_cache();
    UnwrappedKey* find_slowly(KeyId id, Failure& failure);
    UnwrappedKey* find_unwrapped(KeyId id) noexcept;
    UnwrappedKey* search(KeyId id, Failure& failure);
    UnwrappedKey* search_until_undisturbed(KeyId id, Failure& failure);
    UnwrappedKey* unwrap(const std::optional<KeyRecord>& record, Failure& failure) noexcept;
    [[nodiscard]] bool is_of_slot() const { return before_search_ != nullptr; }

    static inline KeyCache* backend_cache_ = nullptr;
    static inline KeyCache* newest_ = nullptr;

    KeyCache* older_;
    void (*before_search_)();
    RecentFailures failures_;
    UnwrappedKey* last_ = nullptr;
    CipherCache ciphers_;
    RecordCache records_;
    std::optional<UnwrappedKey> temporary_key_;
    std::uint64_t wipe_count_ = 0;
};

// `listener` is called whenever KeyCache::of_backend() has been wiped, to wipe what was derived
// from its keys. That may be within find(), or wherever the process takes in invalidations, also
// outside a transaction or in one that has failed. It must neither fail nor call the server. Adding
// it again does nothing.
void on_wipe(void (*listener)());

// Never KeyRecord::principal_id. Core code: may throw.
KeyId random_key_id();

} // namespace tde::keys
