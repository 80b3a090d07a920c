#include "tdeoutput/keys/key_store.hpp"

#include "tdeoutput/pg/rows.hpp"

extern "C" {
#include "catalog/dependency.h"
#include "commands/extension.h"
}

namespace tde::keys {
namespace {

KeyRecord parse_row(Relation store, HeapTuple tuple)
{
    bool is_null = true;
    const Datum datum = heap_getattr(tuple, 1, RelationGetDescr(store), &is_null);
    std::optional<KeyRecord> record;
    if (const varlena* payload = pg::as_varlena(datum);
        !is_null && VARSIZE_ANY(payload) < tuple->t_len)
        record = KeyRecord::parse(bytes_at(VARDATA_ANY(payload), VARSIZE_ANY_EXHDR(payload)));
    if (!record)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("row (%u,%u) of tde_heap.key_store is not valid",
                       ItemPointerGetBlockNumber(&tuple->t_self),
                       ItemPointerGetOffsetNumber(&tuple->t_self)),
                errhint("It is damaged, or a later release of tdeoutput wrote it."));
    return *record;
}

} // namespace

Oid key_store_oid()
{
    const Oid schema = get_namespace_oid("tde_heap", true);
    const Oid store = OidIsValid(schema) ? get_relname_relid("key_store", schema) : InvalidOid;
    // Without the extension, anyone may own those names.
    const Oid extension =
        OidIsValid(store) ? getExtensionOfObject(RelationRelationId, store) : InvalidOid;
    return OidIsValid(extension) && extension == get_extension_oid("tde_heap", true) ? store
                                                                                     : InvalidOid;
}

Relation open_key_store(LOCKMODE lock)
{
    const Oid store = key_store_oid();
    if (!OidIsValid(store))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("this database has no tde_heap.key_store"),
                errhint("Run CREATE EXTENSION tde_heap CASCADE."));
    return table_open(store, lock);
}

Storage storage_of(const pg::FileId& file)
{
    return {file.tablespace == MyDatabaseTableSpace ? InvalidOid : file.tablespace, file.number};
}

// A system scan, because that is what may run in a decoding callback and notices concurrent aborts.
KeyScan::KeyScan(Relation store, Snapshot snapshot)
    : scan_(systable_beginscan(store, InvalidOid, false, snapshot, 0, nullptr))
{
}

std::optional<StoredKey> KeyScan::next()
{
    if (HeapTuple tuple = systable_getnext(scan_))
        return StoredKey{parse_row(scan_->heap_rel, tuple), tuple->t_self};
    systable_endscan(scan_);
    return std::nullopt;
}

std::span<StoredKey> read_all_keys(Relation store)
{
    std::size_t count = 0;
    std::size_t capacity = 16;
    auto* rows = static_cast<StoredKey*>(palloc(capacity * sizeof(StoredKey)));
    KeyScan scan(store);
    while (const std::optional<StoredKey> row = scan.next()) {
        if (count == capacity) {
            capacity *= 2;
            rows = static_cast<StoredKey*>(repalloc_huge(rows, capacity * sizeof(StoredKey)));
        }
        rows[count++] = *row;
    }
    return {rows, count};
}

std::optional<KeyRecord> read_key_at(Relation store, ItemPointerData position)
{
    HeapTupleData tuple{};
    tuple.t_self = position;
    Buffer buffer = InvalidBuffer;
    if (ItemPointerGetBlockNumber(&position) >= RelationGetNumberOfBlocks(store) ||
        !heap_fetch(store, SnapshotSelf, &tuple, &buffer, false))
        return std::nullopt;
    const KeyRecord record = parse_row(store, &tuple);
    ReleaseBuffer(buffer);
    return record;
}

ItemPointerData insert_key(Relation store, const KeyRecord& record)
{
    const std::string_view bytes = text_of(record.bytes());
    text* payload = cstring_to_text_with_len(bytes.data(), static_cast<int>(bytes.size()));
    Datum value = PointerGetDatum(payload);
    bool is_null = false;
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(store), &value, &is_null);
    // No plugin can see this row, even on a server that has not loaded us.
    heap_insert(store, tuple, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, nullptr);
    const ItemPointerData position = tuple->t_self;
    heap_freetuple(tuple);
    pfree(payload);
    return position;
}

// Not an update, which cannot be kept from logical decoding.
ItemPointerData replace_key(Relation store, ItemPointerData position, const KeyRecord& record)
{
    simple_heap_delete(store, &position);
    return insert_key(store, record);
}

} // namespace tde::keys
