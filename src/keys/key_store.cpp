#include "tdeoutput/keys/key_store.hpp"

#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/own_relations.hpp"
#include "tdeoutput/keys/store_indexes.hpp"
#include "tdeoutput/keys/store_rows.hpp"
#include "tdeoutput/keys/store_truncation.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/pages.hpp"
#include "tdeoutput/pg/rows.hpp"

namespace tde::keys {
namespace {

KeyRecord parse_pinned_row(HeapTuple tuple, Buffer buffer)
{
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    const KeyRecord record = parse_row(tuple);
    LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    return record;
}

Oid relation_with_store_name()
{
    const Oid schema = get_namespace_oid("tde_heap", true);
    return OidIsValid(schema) ? get_relname_relid("key_store", schema) : InvalidOid;
}

Oid require_store(Oid store)
{
    if (!OidIsValid(store))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("this database has no tde_heap.key_store"),
                errhint("Run CREATE EXTENSION tde_heap CASCADE."));
    return store;
}

} // namespace

Oid key_store_oid()
{
    return own_relation("key_store");
}

Relation open_key_store(LOCKMODE lock)
{
    return table_open(require_store(key_store_oid()), lock);
}

Relation try_open_key_store()
{
    const Oid store = relation_with_store_name();
    return OidIsValid(store) && ConditionalLockRelationOid(store, AccessShareLock)
               ? table_open(store, NoLock)
               : nullptr;
}

Storage storage_of(const pg::FileId& file)
{
    return {file.tablespace == MyDatabaseTableSpace ? InvalidOid : file.tablespace, file.number};
}

KeyScan::KeyScan(Relation store, Snapshot snapshot)
    : scan_(systable_beginscan(store, InvalidOid, false, snapshot, 0, nullptr))
{
}

std::optional<StoredKey> KeyScan::next()
{
    while (HeapTuple tuple = systable_getnext(scan_)) {
        const KeyRecord record = parse_pinned_row(tuple, pg::buffer_of(scan_));
        if (!record.erased_at())
            return StoredKey{record, tuple->t_self};
    }
    systable_endscan(scan_);
    return std::nullopt;
}

StoreReader::StoreReader(Snapshot snapshot, BlockNumber first_block)
    : snapshot_(snapshot), store_(require_store(relation_with_store_name())),
      is_locked_(ConditionalLockRelationOid(store_, AccessShareLock)), block_(first_block),
      rows_(static_cast<Row*>(palloc(MaxHeapTuplesPerPage * sizeof(Row))))
{
    const Oid tablespace = pg::class_field(store_, &FormData_pg_class::reltablespace);
    file_ = {OidIsValid(tablespace) ? tablespace : MyDatabaseTableSpace, MyDatabaseId,
             pg::class_field(store_, &FormData_pg_class::relfilenode)};
    // A slot may see a store that has been dropped since.
    SMgrRelation storage = smgropen(file_, pg::no_backend);
    if (smgrexists(storage, MAIN_FORKNUM))
        block_count_ = smgrnblocks(storage, MAIN_FORKNUM);
}

std::optional<std::span<StoreReader::Row>> StoreReader::next_page()
{
    if (block_ >= block_count_) {
        if (is_locked_)
            UnlockRelationOid(store_, AccessShareLock);
        pfree(rows_);
        return std::nullopt;
    }
    CHECK_FOR_INTERRUPTS();
    const Buffer buffer = is_locked_ ? ReadBufferWithoutRelcache(file_, MAIN_FORKNUM, block_,
                                                                 RBM_NORMAL, nullptr, true)
                                     : read_unguarded_block(file_, block_);
    if (buffer == InvalidBuffer) {
        skip_rest();
        return std::span(rows_, 0);
    }
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    std::size_t count = 0;
    pg::for_each_tuple(
        store_, "key_store", block_++, BufferGetPage(buffer), [&](HeapTupleData& tuple) {
            if (count < MaxHeapTuplesPerPage &&
                HeapTupleSatisfiesVisibility(&tuple, snapshot_, buffer))
                new (&rows_[count++]) Row{KeyRecord::parse(payload_of(&tuple)), tuple.t_self};
        });
    LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    (is_locked_ ? ReleaseBuffer : release_unguarded_block)(buffer);
    return std::span(rows_, count);
}

std::span<StoredKey> read_unerased_keys()
{
    Relation store = open_key_store(AccessShareLock);
    const std::span<StoredKey> keys =
        read_keys(store, [](const KeyRecord& record) { return !record.is_erased(); });
    table_close(store, AccessShareLock);
    return keys;
}

std::optional<KeyRecord> read_key_at(Relation store, ItemPointerData position)
{
    HeapTupleData tuple{};
    tuple.t_self = position;
    Buffer buffer = InvalidBuffer;
    if (ItemPointerGetBlockNumber(&position) >= RelationGetNumberOfBlocks(store) ||
        !heap_fetch(store, SnapshotSelf, &tuple, &buffer, false))
        return std::nullopt;
    const KeyRecord record = parse_pinned_row(&tuple, buffer);
    ReleaseBuffer(buffer);
    return record;
}

ItemPointerData insert_key(Relation store, const KeyRecord& record)
{
    const std::size_t size = VARHDRSZ + record.bytes().size() + record.locator().size();
    auto* payload = static_cast<bytea*>(palloc(size));
    SET_VARSIZE(payload, size);
    std::ranges::copy(record.locator(),
                      std::ranges::copy(text_of(record.bytes()), VARDATA(payload)).out);
    Datum value = PointerGetDatum(payload);
    bool is_null = false;
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(store), &value, &is_null);
    Assert(tuple->t_len <= TOAST_TUPLE_THRESHOLD); // readers of pages undo no compression
    insert_unseen(store, tuple, GetCurrentCommandId(true));
    const ItemPointerData position = tuple->t_self;
    add_to_indexes(store, record, position);
    heap_freetuple(tuple);
    pfree(payload);
    jobs::request_worker_after(jobs::Outcome::rollback); // to scrub the dead row
    return position;
}

void delete_key(Relation store, ItemPointerData position)
{
    delete_unseen(store, position);
}

// Not an update, which cannot be kept from logical decoding.
ItemPointerData replace_key(Relation store, ItemPointerData position, const KeyRecord& record)
{
    delete_key(store, position);
    jobs::request_worker_after(jobs::Outcome::any);
    return insert_key(store, record);
}

} // namespace tde::keys
