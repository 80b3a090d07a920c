#include "tdeoutput/keys/key_store.hpp"

#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/pages.hpp"
#include "tdeoutput/pg/rows.hpp"

extern "C" {
#include "catalog/dependency.h"
#include "commands/extension.h"
#include "replication/origin.h"
#include "storage/ipc.h"
}

namespace tde::keys {
namespace {

// Every scan of the store passes over them.
constexpr std::size_t max_tombstones = 512;

// Empty if the row is damaged.
Bytes payload_of(HeapTuple tuple)
{
    const std::size_t start = tuple->t_data->t_hoff;
    auto* payload = reinterpret_cast<varlena*>(reinterpret_cast<char*>(tuple->t_data) + start);
    if (HeapTupleHasNulls(tuple) || start + VARHDRSZ > tuple->t_len ||
        VARATT_IS_EXTERNAL(payload) || VARSIZE_ANY(payload) < VARHDRSZ ||
        start + VARSIZE_ANY(payload) > tuple->t_len)
        return {};
    return bytes_at(VARDATA_ANY(payload), VARSIZE_ANY_EXHDR(payload));
}

// The caller has locked the page.
KeyRecord parse_row(HeapTuple tuple)
{
    const std::optional<KeyRecord> record = KeyRecord::parse(payload_of(tuple));
    if (!record)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("row (%u,%u) of tde_heap.key_store is not valid",
                       ItemPointerGetBlockNumber(&tuple->t_self),
                       ItemPointerGetOffsetNumber(&tuple->t_self)),
                errhint("It is damaged, or a later release of tdeoutput wrote it."));
    return *record;
}

KeyRecord parse_pinned_row(HeapTuple tuple, Buffer buffer)
{
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    const KeyRecord record = parse_row(tuple);
    LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    return record;
}

// Nobody who wants a key looks at a row whose deletion has committed, whatever their snapshot.
bool is_dead(HeapTupleData tuple, Buffer buffer)
{
    pg::point_at(tuple, BufferGetPage(buffer), ItemPointerGetOffsetNumber(&tuple.t_self));
    TransactionId dead_after = InvalidTransactionId;
    const HTSV_Result state = HeapTupleSatisfiesVacuumHorizon(&tuple, buffer, &dead_after);
    return state == HEAPTUPLE_DEAD || state == HEAPTUPLE_RECENTLY_DEAD;
}

// Pruning leaves the bytes of removed rows, and old copies of the rows that it moves.
bool scrub_page(Relation store, Buffer buffer, Page page, std::span<const KeyId> doomed)
{
    const Bytes bytes = bytes_at(page, BLCKSZ);
    std::array<std::uint8_t, BLCKSZ> clean{};
    std::ranges::copy(bytes.first(reinterpret_cast<PageHeader>(page)->pd_lower), clean.begin());
    pg::for_each_tuple(store, BufferGetBlockNumber(buffer), page, [&](HeapTupleData& tuple) {
        const auto clean_copy_of = [&](ConstBytes part) {
            return &clean[part.data() - bytes.data()];
        };
        const ConstBytes row = bytes_at(tuple.t_data, tuple.t_len);
        std::ranges::copy(row, clean_copy_of(row));
        KeyRecord record = parse_row(&tuple);
        if (std::ranges::binary_search(doomed, record.id()) || is_dead(tuple, buffer)) {
            record.erase();
            std::ranges::copy(record.bytes(), clean_copy_of(payload_of(&tuple)));
        }
    });
    if (std::ranges::equal(clean, bytes))
        return false;
    std::ranges::copy(clean, bytes.begin());
    return true;
}

void restore_origin(int /*code*/, Datum origin)
{
    replorigin_session_origin = DatumGetUInt16(origin);
}

// An abort must not find our origin set, not even that of a process that is ending.
template <typename Write>
void write_unseen_by_plugins(const Write& write)
{
    const Datum origin = UInt16GetDatum(replorigin_session_origin);
    PG_ENSURE_ERROR_CLEANUP(restore_origin, origin);
    {
        replorigin_session_origin = key_store_origin;
        write();
    }
    PG_END_ENSURE_ERROR_CLEANUP(restore_origin, origin);
    restore_origin(0, origin);
}

void delete_row(Relation store, ItemPointerData position)
{
    write_unseen_by_plugins([&] { simple_heap_delete(store, &position); });
}

// `edit(record, position)` gets each row of the block, and returns true if it has changed it.
template <typename Edit>
void edit_rows(Relation store, BlockNumber block, const Edit& edit)
{
    pg::edit_page(store, block, nullptr, [&](Buffer, Page page) {
        bool is_changed = false;
        pg::for_each_tuple(store, block, page, [&](HeapTupleData& tuple) {
            KeyRecord record = parse_row(&tuple);
            if (!edit(record, tuple.t_self))
                return;
            std::ranges::copy(record.bytes(), payload_of(&tuple).begin());
            is_changed = true;
        });
        return is_changed;
    });
}

void delete_oldest_tombstones(Relation store)
{
    struct Tombstone {
        std::time_t erased_at;
        ItemPointerData position;
    };
    StringInfoData found;
    initStringInfo(&found);
    for (StoreReader reader(SnapshotSelf); const auto rows = reader.next_page();)
        for (const auto& [record, position] : *rows)
            if (const auto time = record ? record->erased_at() : std::nullopt) {
                const Tombstone tombstone{*time, position};
                appendBinaryStringInfo(&found, reinterpret_cast<const char*>(&tombstone),
                                       sizeof tombstone);
            }
    const std::span all(reinterpret_cast<Tombstone*>(found.data), found.len / sizeof(Tombstone));
    std::ranges::sort(all, std::greater{}, &Tombstone::erased_at);
    for (const Tombstone& tombstone : all.subspan(std::min(all.size(), max_tombstones)))
        delete_row(store, tombstone.position);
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
    const Oid store = relation_with_store_name();
    // Without the extension, anyone may own those names.
    const Oid extension =
        OidIsValid(store) ? getExtensionOfObject(RelationRelationId, store) : InvalidOid;
    return OidIsValid(extension) && extension == get_extension_oid("tde_heap", true) ? store
                                                                                     : InvalidOid;
}

Relation open_key_store(LOCKMODE lock)
{
    return table_open(require_store(key_store_oid()), lock);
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

StoreReader::StoreReader(Snapshot snapshot)
    : snapshot_(snapshot), store_(require_store(relation_with_store_name())),
      is_locked_(ConditionalLockRelationOid(store_, AccessShareLock)),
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
    if (block_ == block_count_) {
        if (is_locked_)
            UnlockRelationOid(store_, AccessShareLock);
        pfree(rows_);
        return std::nullopt;
    }
    CHECK_FOR_INTERRUPTS();
    const Buffer buffer =
        ReadBufferWithoutRelcache(file_, MAIN_FORKNUM, block_, RBM_NORMAL, nullptr, true);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    std::size_t count = 0;
    pg::for_each_tuple(
        store_, "key_store", block_++, BufferGetPage(buffer), [&](HeapTupleData& tuple) {
            if (count < MaxHeapTuplesPerPage &&
                HeapTupleSatisfiesVisibility(&tuple, snapshot_, buffer))
                new (&rows_[count++]) Row{KeyRecord::parse(payload_of(&tuple)), tuple.t_self};
        });
    UnlockReleaseBuffer(buffer);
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
    // No plugin can see this row, even on a server that has not loaded us.
    write_unseen_by_plugins([&] {
        heap_insert(store, tuple, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, nullptr);
    });
    const ItemPointerData position = tuple->t_self;
    heap_freetuple(tuple);
    pfree(payload);
    jobs::request_worker_after(jobs::Outcome::rollback); // to scrub the dead row
    return position;
}

// Not an update, which cannot be kept from logical decoding.
ItemPointerData replace_key(Relation store, ItemPointerData position, const KeyRecord& record)
{
    delete_row(store, position);
    jobs::request_worker_after(jobs::Outcome::any);
    return insert_key(store, record);
}

void set_status(Relation store, StoredKey& key, KeyStatus status)
{
    Assert(key.record.status().state != KeyState::retired || status.state == KeyState::retired);
    edit_rows(store, ItemPointerGetBlockNumber(&key.position),
              [&](KeyRecord& record, ItemPointerData position) {
                  if (!ItemPointerEquals(&position, &key.position))
                      return false;
                  if (record.id() != key.record.id())
                      elog(ERROR, "a row of tde_heap.key_store was replaced concurrently");
                  record.set_status(status);
                  return true;
              });
    key.record.set_status(status);
}

void scrub_store(Relation store, std::span<const KeyId> doomed)
{
    Assert(std::ranges::is_sorted(doomed));
    // An earlier worker may have scrubbed a doomed key, and ended before that was written.
    bool must_sync = !doomed.empty();
    for (BlockNumber block = 0, end = RelationGetNumberOfBlocks(store); block < end; ++block) {
        CHECK_FOR_INTERRUPTS();
        must_sync |= pg::edit_page(store, block, nullptr, [&](Buffer buffer, Page page) {
            return scrub_page(store, buffer, page, doomed);
        });
    }
    if (must_sync) {
        FlushRelationBuffers(store);
        smgrimmedsync(RelationGetSmgr(store), MAIN_FORKNUM);
    }
}

void leave_tombstones(Relation store, std::span<const KeyId> scrubbed)
{
    if (scrubbed.empty())
        return;
    const std::time_t now = std::time(nullptr);
    for (BlockNumber block = 0, end = RelationGetNumberOfBlocks(store); block < end; ++block)
        edit_rows(store, block, [&](KeyRecord& record, ItemPointerData) {
            const bool is_scrubbed = std::ranges::binary_search(scrubbed, record.id());
            if (is_scrubbed)
                record.make_tombstone(now);
            return is_scrubbed;
        });
    delete_oldest_tombstones(store);
}

} // namespace tde::keys
