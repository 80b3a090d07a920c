#include "tdeoutput/keys/retirement.hpp"

#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::keys {

Inventory::Inventory(Relation store, Snapshot snapshot)
    : keys_(read_keys(
          store, [](const KeyRecord& record) { return !record.is_principal(); }, snapshot))
{
    StringInfoData found;
    initStringInfo(&found);
    StringInfoData all;
    initStringInfo(&all);
    // Whatever its access method: a tool that swaps files may have got that wrong.
    const auto note_file = [&](const FormData_pg_class& table) {
        const File file{table.relfilenode, table.reltablespace, table.oid};
        if (table.relpersistence == RELPERSISTENCE_TEMP)
            return false;
        if (table.relkind == RELKIND_RELATION || table.relkind == RELKIND_MATVIEW)
            appendBinaryStringInfo(&found, reinterpret_cast<const char*>(&file), sizeof file);
        appendBinaryStringInfo(&all, reinterpret_cast<const char*>(&table.oid), sizeof table.oid);
        return false;
    };
    pg::any_relation({}, note_file, snapshot);
    files_ = {reinterpret_cast<File*>(found.data), found.len / sizeof(File)};
    std::ranges::sort(files_, {}, &File::number);
    relations_ = {reinterpret_cast<Oid*>(all.data), all.len / sizeof(Oid)};
    std::ranges::sort(relations_);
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
    // A new kind of owner must be found here, or its keys are erased.
    const auto [kind, storage] = record.owner();
    switch (kind) {
    case KeyOwner::Kind::database:
        elog(ERROR, "the principal record has no table");
    case KeyOwner::Kind::statistics:
        return record.status().state != KeyState::retired &&
                       std::ranges::binary_search(relations_, storage.file_number)
                   ? storage.file_number
                   : InvalidOid;
    case KeyOwner::Kind::table_file:
        break;
    }
    const auto namesakes = std::ranges::equal_range(files_, storage.file_number, {}, &File::number);
    if (namesakes.empty() || record.status().state == KeyState::retired)
        return InvalidOid;
    // The number alone keeps a key. Erasing one late does less harm than erasing one wrongly.
    const auto exact = std::ranges::find(namesakes, storage.tablespace, &File::tablespace);
    return exact != namesakes.end() ? exact->table : namesakes.front().table;
}

horizon::WideXid needed_until(const KeyRecord& record)
{
    if (record.owner().kind == KeyOwner::Kind::statistics)
        return 0;
    return status_after(record.status(), KeyEvent::owner_is_gone, horizon::next_xid()).next_xid;
}

Erasure erase_retired_keys(Relation store)
{
    Assert(CheckRelationLockedByMe(store, lock_to_add_keys, /*orstronger=*/true));
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    const Inventory inventory(store, snapshot);

    const horizon::WideXid horizon = horizon::slot_horizon(MyDatabaseId);
    horizon::WideXid awaited = horizon::no_horizon;
    auto* ids = pg::allocate<KeyId>(inventory.keys().size());
    std::size_t count = 0;
    for (StoredKey& key : inventory.keys()) {
        if (OidIsValid(inventory.table_of(key.record)))
            continue;
        if (const KeyStatus status = key.record.status();
            status.state != KeyState::retired || status.next_xid == 0)
            record_retirement(key.record); // a worker has not seen it so
        const horizon::WideXid until = needed_until(key.record);
        if (horizon >= until || key.record.is_erased()) {
            ids[count++] = key.record.id();
            continue;
        }
        awaited = std::min(awaited, until);
        if (const KeyStatus retired =
                status_after(key.record.status(), KeyEvent::owner_is_gone, until);
            retired != key.record.status())
            set_status(store, key, retired);
    }

    // In this order, a key is listed until its bytes are gone.
    std::sort(ids, ids + count);
    scrub_store(store, {ids, count});
    for (const StoredKey& key : inventory.keys())
        if (std::binary_search(ids, ids + count, key.record.id()))
            record_erasure(key.record);
    leave_tombstones(store, {ids, count});
    UnregisterSnapshot(snapshot); // heap asserts that a writer has one
    return {count, awaited};
}

} // namespace tde::keys
