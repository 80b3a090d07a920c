// tde_heap's relation keys by id, unwrapped on first use. An id never changes its meaning, so
// nothing here goes stale.
#pragma once

#include "tdeoutput/core/base/recent_failures.hpp"
#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

class KeyCache {
public:
    KeyCache() = default;
    // A slot's. It calls `before_search` when a key may take time, and answers with a recent
    // failure until it is wiped.
    explicit KeyCache(void (*before_search)()) : before_search_(before_search) {}

    // The one that queries use, which lives until the process exits.
    static KeyCache& of_backend()
    {
        if (backend_cache_ == nullptr) [[unlikely]]
            make_backend_cache();
        return *backend_cache_;
    }

    // Null with the reason in `failure`. The cipher is valid until the next call.
    Gcm* find(KeyId id, Failure& failure)
    {
        return id == last_id_ && last_cipher_ != nullptr ? last_cipher_ : find_slowly(id, failure);
    }

    // The key itself, to derive others from. Otherwise as find().
    const Secret* find_secret(KeyId id, Failure& failure);

    // Goes up with each wipe, after which no derived key may be used either.
    [[nodiscard]] std::uint64_t wipe_count() const noexcept { return wipe_count_; }

    // The key for writes. Raises an error if the storage has none.
    KeyId key_of(Storage storage, Relation relation);

    // Spares the maker of a key a pass over the store. Core code: may throw.
    void remember(const StoredKey& key);

    // For this backend's temporary tables. It exists only in memory.
    KeyId temporary_key();

    void wipe() noexcept;

private:
    struct Place {
        KeyId id;
        ItemPointerData position;
    };

    struct Key : Gcm {
        explicit Key(Secret key) : Gcm(key.bytes()), secret(std::move(key)) {}
        Secret secret;
    };

    static void make_backend_cache();
    Gcm* find_slowly(KeyId id, Failure& failure);
    Gcm* search(KeyId id, Failure& failure);
    [[nodiscard]] std::optional<KeyRecord> record_of(KeyId id) const noexcept;
    Gcm* unwrap(KeyId id, Failure& failure) noexcept;
    void read_store(Snapshot snapshot);

    static inline KeyCache* backend_cache_ = nullptr;

    void (*before_search_)() = nullptr;
    RecentFailures failures_;
    std::optional<ItemPointerData> invalid_row_; // met by the last pass over the store
    KeyId last_id_ = 0;
    Gcm* last_cipher_ = nullptr;
    std::unordered_map<KeyId, Key> ciphers_;
    std::unordered_map<KeyId, std::string> records_; // their bytes, a third of a KeyRecord
    std::map<Storage, Place> places_;
    KeyId temporary_id_ = 0;
    std::optional<Key> temporary_cipher_;
    std::uint64_t wipe_count_ = 0;
};

// Never KeyRecord::principal_id. Core code: may throw.
KeyId random_key_id();

} // namespace tde::keys
