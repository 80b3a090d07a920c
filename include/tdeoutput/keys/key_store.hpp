// tde_heap.key_store, the database's wrapped keys. It is an ordinary WAL-logged heap, so standbys,
// backups and pg_rewind carry it, and aborted DDL leaves nothing in it. It is a materialized view
// so that no publication can include it. Its file is never replaced, so a lagging slot finds it.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/pg/compat.hpp"

namespace tde::keys {

// Locks are taken in this order: the table; its re-keying lock; the name of a principal key that a
// rotation takes up; the store; then either the turn to adopt a first principal key, with its name,
// or the turn to create one. Names are only ever shared or tried, so their place cannot deadlock.
// Jobs try their locks and come back later, and decoding waits for none.
//
// These two are held until commit. Making a key conflicts with a rotation, and reading with
// neither.
inline constexpr LOCKMODE lock_to_add_keys = RowExclusiveLock;
inline constexpr LOCKMODE lock_to_rotate = ShareRowExclusiveLock;

// Writes to the store carry this replication origin, by which the decoder keeps them from plugins.
// The server hands out the lowest free one.
inline constexpr RepOriginId key_store_origin = PG_UINT16_MAX - 1;

// InvalidOid if the extension is not installed.
Oid key_store_oid();
Relation open_key_store(LOCKMODE lock);
// With AccessShareLock, for one who has met a sealed row. Null if the lock is taken.
Relation try_open_key_store();

Storage storage_of(const pg::FileId& file);

struct StoredKey {
    KeyRecord record;
    ItemPointerData position;
};

class KeyScan {
public:
    // SnapshotSelf sees keys newer than the transaction's snapshot, takes no predicate locks and
    // works in parallel workers.
    explicit KeyScan(Relation store, Snapshot snapshot = SnapshotSelf);

    // Call until it returns nothing, which ends the scan. Tombstones are left out.
    std::optional<StoredKey> next();

private:
    SysScanDesc scan_;
};

// The rows whose record is wanted, in the current memory context.
template <typename Test>
std::span<StoredKey> read_keys(Relation store, const Test& is_wanted,
                               Snapshot snapshot = SnapshotSelf)
{
    std::size_t count = 0;
    std::size_t capacity = 4;
    auto* rows = static_cast<StoredKey*>(palloc(capacity * sizeof(StoredKey)));
    KeyScan scan(store, snapshot);
    while (const std::optional<StoredKey> row = scan.next()) {
        if (!is_wanted(row->record))
            continue;
        if (count == capacity) {
            capacity *= 2;
            rows = static_cast<StoredKey*>(repalloc_huge(rows, capacity * sizeof(StoredKey)));
        }
        rows[count++] = *row;
    }
    return {rows, count};
}

inline std::span<StoredKey> read_all_keys(Relation store, Snapshot snapshot = SnapshotSelf)
{
    return read_keys(store, [](const KeyRecord&) { return true; }, snapshot);
}

// Opens the store itself, and holds no lock afterwards.
std::span<StoredKey> read_unerased_keys();

// Every row that a snapshot shows, tombstones too, for one who has met a sealed row and so knows
// that the extension owns the store's name. It waits for no lock: it reads on without the store's,
// whose file never changes, and makes no relcache entry, for which the server would lock catalogs.
class StoreReader {
public:
    struct Row {
        std::optional<KeyRecord> record; // nothing if it is not valid
        ItemPointerData position;
    };

    // For SnapshotSelf or SnapshotAny.
    explicit StoreReader(Snapshot snapshot, BlockNumber first_block = 0);

    // The rows of the next page. Call until it returns nothing, which ends the reading.
    std::optional<std::span<Row>> next_page();
    void skip_rest() { block_ = block_count_; }

private:
    Snapshot snapshot_;
    Oid store_;
    bool is_locked_;
    pg::Locator file_{};
    BlockNumber block_;
    BlockNumber block_count_ = 0;
    Row* rows_;
};

// Nothing if no live row is there.
std::optional<KeyRecord> read_key_at(Relation store, ItemPointerData position);

ItemPointerData insert_key(Relation store, const KeyRecord& record);
ItemPointerData replace_key(Relation store, ItemPointerData position, const KeyRecord& record);
void delete_key(Relation store, ItemPointerData position);

// In place, so at once and whatever becomes of the transaction. The caller's locks must keep others
// from replacing the row.
void set_status(Relation store, StoredKey& key, KeyStatus status);

// Overwrites every version of the keys in `doomed`, which is sorted, all dead rows, and all space
// between rows. That is on disk when this returns.
void scrub_store(Relation store, std::span<const KeyId> doomed);
void sync_store(SMgrRelation file);

// Turns the rows of those keys into tombstones, in place, and deletes the oldest tombstones.
void leave_tombstones(Relation store, std::span<const KeyId> scrubbed);

} // namespace tde::keys
