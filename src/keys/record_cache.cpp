#include "tdeoutput/keys/record_cache.hpp"

#include "tdeoutput/keys/store_indexes.hpp"
#include "tdeoutput/pg/errors.hpp"

namespace tde::keys {
namespace {

constexpr const char* could_not_read = "could not read tde_heap's keys";

// An old version of a row, or one whose erasure was cut off.
bool is_scrubbed(const KeyRecord& record)
{
    return record.is_erased() && !record.erased_at();
}

} // namespace

std::optional<KeyRecord> RecordCache::record_of(KeyId id) const noexcept
{
    const auto found = records_.find(id);
    return found != records_.end() ? KeyRecord::parse(bytes_of(found->second)) : std::nullopt;
}

std::optional<RecordCache::Place> RecordCache::place_of(Storage storage) const noexcept
{
    const auto found = places_.find(storage);
    return found != places_.end() ? std::optional(found->second) : std::nullopt;
}

void RecordCache::clear() noexcept
{
    records_.clear();
    places_.clear();
}

// The room is twice what a pass found, so the next pass is paid for by as many new keys.
void RecordCache::make_room() noexcept
{
    if (std::max(records_.size(), places_.size()) > room_)
        clear();
}

void RecordCache::add(const StoredKey& key)
{
    if (is_scrubbed(key.record))
        return;
    records_.insert_or_assign(key.record.id(), text_of(key.record.bytes()));
    if (key.record.status().takes_writes())
        places_.insert_or_assign(key.record.storage(), Place{key.record.id(), key.position});
}

// A live row is better than any other version of it, which may be wrapped by a principal key that
// is gone.
void RecordCache::add(std::span<const StoreReader::Row> rows, Snapshot snapshot)
{
    pg::run_core(could_not_read, [&] {
        for (const auto& [record, position] : rows) {
            if (!record)
                invalid_row_ = position;
            else if (snapshot == SnapshotSelf)
                add({*record, position});
            else if (!is_scrubbed(*record))
                records_.try_emplace(record->id(), text_of(record->bytes()));
        }
    });
}

void RecordCache::remember(const StoredKey& key)
{
    make_room();
    add(key);
}

bool RecordCache::read_by_index(std::variant<KeyId, Storage> wanted)
{
    Relation store = HistoricSnapshotActive() ? nullptr : try_open_key_store();
    if (store == nullptr)
        return false;
    const auto keys = std::visit([&](auto value) { return look_up(store, value); }, wanted);
    table_close(store, AccessShareLock);
    if (!keys)
        return false;
    make_room();
    pg::run_core(could_not_read, [&] {
        for (const StoredKey& key : *keys)
            add(key);
    });
    pfree(keys->data());
    return true;
}

void RecordCache::read_new_rows()
{
    make_room();
    while (!new_blocks_.empty()) {
        const BlockNumber block = *new_blocks_.begin();
        new_blocks_.erase(block);
        for (Snapshot snapshot : {SnapshotSelf, SnapshotAny})
            for (StoreReader reader(snapshot, block); const auto rows = reader.next_page();) {
                add(*rows, snapshot);
                reader.skip_rest();
            }
    }
}

void RecordCache::read_all(Snapshot snapshot)
{
    if (snapshot == SnapshotSelf) {
        clear();
        invalid_row_.reset();
    }
    for (StoreReader reader(snapshot); const auto rows = reader.next_page();)
        add(*rows, snapshot);
    room_ = least_room + 2 * records_.size();
}

} // namespace tde::keys
