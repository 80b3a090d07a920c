#include "tdeoutput/keys/retirement.hpp"

#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::keys {

Inventory::Inventory(Relation store, Snapshot snapshot)
    : keys_(read_keys(
          store, [](const KeyRecord& record) { return !record.is_principal(); }, snapshot))
{
    StringInfoData found;
    initStringInfo(&found);
    // Whatever its access method: a tool that swaps files may have got that wrong.
    const auto note_file = [&](const FormData_pg_class& table) {
        const File file{table.relfilenode, table.reltablespace, table.oid};
        if (table.relpersistence != RELPERSISTENCE_TEMP &&
            (table.relkind == RELKIND_RELATION || table.relkind == RELKIND_MATVIEW))
            appendBinaryStringInfo(&found, reinterpret_cast<const char*>(&file), sizeof file);
        return false;
    };
    pg::any_relation({}, note_file, snapshot);
    files_ = {reinterpret_cast<File*>(found.data), found.len / sizeof(File)};
    std::ranges::sort(files_, {}, &File::number);
}

Inventory Inventory::take(Snapshot snapshot)
{
    Snapshot registered = RegisterSnapshot(snapshot);
    Relation store = open_key_store(AccessShareLock);
    const Inventory inventory(store, registered);
    table_close(store, AccessShareLock);
    UnregisterSnapshot(registered);
    return inventory;
}

Oid Inventory::table_of(const KeyRecord& record) const
{
    const Storage storage = record.storage();
    const auto namesakes = std::ranges::equal_range(files_, storage.file_number, {}, &File::number);
    if (namesakes.empty() || record.status().state == KeyState::retired)
        return InvalidOid;
    // The number alone keeps a key. Erasing one late does less harm than erasing one wrongly.
    const auto exact = std::ranges::find(namesakes, storage.tablespace, &File::tablespace);
    return exact != namesakes.end() ? exact->table : namesakes.front().table;
}

pg::WideXid needed_until(const KeyRecord& record)
{
    const KeyStatus status = record.status();
    return status.state == KeyState::retired && status.next_xid != 0 ? status.next_xid
                                                                     : pg::next_xid();
}

pg::WideXid erase_retired_keys(Relation store)
{
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    const Inventory inventory(store, snapshot);

    const pg::WideXid horizon = pg::slot_horizon(MyDatabaseId);
    pg::WideXid awaited = pg::no_horizon;
    auto* ids = pg::allocate<KeyId>(inventory.keys().size());
    std::size_t count = 0;
    for (StoredKey& key : inventory.keys()) {
        if (OidIsValid(inventory.table_of(key.record)))
            continue;
        const pg::WideXid until = needed_until(key.record);
        if (horizon >= until || key.record.is_erased()) {
            ids[count++] = key.record.id();
            continue;
        }
        awaited = std::min(awaited, until);
        if (const KeyStatus status = key.record.status();
            status.state != KeyState::retired || status.next_xid != until)
            set_status(store, key, {.state = KeyState::retired, .next_xid = until});
    }

    // In this order, a key is listed until its bytes are gone.
    std::sort(ids, ids + count);
    scrub_store(store, {ids, count});
    leave_tombstones(store, {ids, count});
    UnregisterSnapshot(snapshot); // heap asserts that a writer has one
    return awaited;
}

} // namespace tde::keys
