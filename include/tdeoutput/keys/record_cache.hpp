// What a process has read in the key store. Any of it may be outdated, and a user who finds so has
// it read again: first the few rows that an index or the WAL leads to, and only then all.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

class RecordCache {
public:
    struct Place {
        KeyId id;
        ItemPointerData position;
    };

    [[nodiscard]] std::optional<KeyRecord> record_of(KeyId id) const noexcept;
    // Of the key that took the file's writes.
    [[nodiscard]] std::optional<Place> place_of(Storage storage) const noexcept;
    // One that the last pass over the store met.
    [[nodiscard]] std::optional<ItemPointerData> invalid_row() const { return invalid_row_; }

    // These two are core code: they may throw.
    void remember(const StoredKey& key);
    void note_new_row(BlockNumber block) { new_blocks_.insert(block); }

    // False if no index could be used.
    bool read_by_index(std::variant<KeyId, Storage> wanted);
    // The blocks of note_new_row().
    void read_new_rows();
    // One pass serves all tables. For SnapshotSelf, or SnapshotAny to add what that does not show.
    void read_all(Snapshot snapshot);

    void clear() noexcept;

private:
    static constexpr std::size_t least_room = 256;

    void make_room() noexcept;
    void add(const StoredKey& key);
    void add(std::span<const StoreReader::Row> rows, Snapshot snapshot);

    std::size_t room_ = least_room;
    std::unordered_map<KeyId, std::string> records_; // their bytes, far fewer than a KeyRecord's
    std::map<Storage, Place> places_;
    std::set<BlockNumber> new_blocks_;
    std::optional<ItemPointerData> invalid_row_;
};

} // namespace tde::keys
