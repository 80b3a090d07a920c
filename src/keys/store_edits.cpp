// Changes to the key store's rows where they lie: states, erasure and tombstones.

#include "tdeoutput/keys/store_rows.hpp"
#include "tdeoutput/pg/pages.hpp"

namespace tde::keys {
namespace {

// Every pass over the store meets them.
constexpr std::size_t max_tombstones = 512;

// What a page is to become. All else is zeros.
class Draft {
public:
    explicit Draft(Page page) : page_(bytes_at(page, BLCKSZ)) {}

    void keep(ConstBytes part) { replace(part, part); }
    void replace(ConstBytes part, ConstBytes content)
    {
        std::ranges::copy(content, &bytes_[part.data() - page_.data()]);
    }
    [[nodiscard]] ConstBytes bytes() const { return bytes_; }

private:
    ConstBytes page_;
    std::array<std::uint8_t, BLCKSZ> bytes_{};
};

// `write(buffer, draft)` gets the locked page. Only the bytes that differ are logged, so they must
// be in no row's header, where a standby has hint bits of its own. Replay also zeroes the free
// space.
template <typename Write>
bool redraft_page(Relation store, BlockNumber block, const Write& write)
{
    CHECK_FOR_INTERRUPTS();
    const Buffer buffer = ReadBuffer(store, block);
    LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
    Page page = BufferGetPage(buffer);
    Draft draft(page);
    if (!PageIsNew(page))
        write(buffer, draft);
    const bool is_changed = !PageIsNew(page) && memcmp(page, draft.bytes().data(), BLCKSZ) != 0;
    if (is_changed) {
        // The check masks no hint bits after a delta, and would end recovery over them.
        const int flags = wal_consistency_checking[RM_GENERIC_ID] ? GENERIC_XLOG_FULL_IMAGE : 0;
        GenericXLogState* log = GenericXLogStart(store);
        memcpy(GenericXLogRegisterBuffer(log, buffer, flags), draft.bytes().data(), BLCKSZ);
        GenericXLogFinish(log);
    }
    UnlockReleaseBuffer(buffer);
    return is_changed;
}

// `edit(record, position)` gets each row of the block.
template <typename Edit>
void edit_rows(Relation store, BlockNumber block, const Edit& edit)
{
    redraft_page(store, block, [&](Buffer buffer, Draft& draft) {
        draft.keep(bytes_at(BufferGetPage(buffer), BLCKSZ));
        pg::for_each_tuple(store, block, BufferGetPage(buffer), [&](HeapTupleData& tuple) {
            KeyRecord record = parse_row(&tuple);
            edit(record, tuple.t_self);
            draft.replace(payload_of(&tuple), record.bytes());
        });
    });
}

// Nobody who wants a key looks at a row whose deletion has committed, whatever their snapshot.
bool is_dead(HeapTupleData& tuple, Buffer buffer)
{
    TransactionId dead_after = InvalidTransactionId;
    const HTSV_Result state = HeapTupleSatisfiesVacuumHorizon(&tuple, buffer, &dead_after);
    return state == HEAPTUPLE_DEAD || state == HEAPTUPLE_RECENTLY_DEAD;
}

// Pruning leaves the bytes of removed rows, and old copies of the rows that it moves.
bool scrub_page(Relation store, BlockNumber block, std::span<const KeyId> doomed)
{
    return redraft_page(store, block, [&](Buffer buffer, Draft& draft) {
        Page page = BufferGetPage(buffer);
        pg::for_each_tuple(store, block, page, [&](HeapTupleData& tuple) {
            KeyRecord record = parse_row(&tuple);
            if (std::ranges::binary_search(doomed, record.id()) || is_dead(tuple, buffer))
                record.erase();
            draft.keep(bytes_at(tuple.t_data, tuple.t_len));
            draft.replace(payload_of(&tuple), record.bytes());
        });
        // Last, since setting a hint bit may give the page a new LSN.
        draft.keep(bytes_at(page, reinterpret_cast<PageHeader>(page)->pd_lower));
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
        delete_key(store, tombstone.position);
}

} // namespace

void set_status(Relation store, StoredKey& key, KeyStatus status)
{
    Assert(key.record.status().state != KeyState::retired || status.state == KeyState::retired);
    edit_rows(store, ItemPointerGetBlockNumber(&key.position),
              [&](KeyRecord& record, ItemPointerData position) {
                  if (!ItemPointerEquals(&position, &key.position))
                      return;
                  if (record.id() != key.record.id())
                      elog(ERROR, "a row of tde_heap.key_store was replaced concurrently");
                  record.set_status(status);
              });
    key.record.set_status(status);
}

void scrub_store(Relation store, std::span<const KeyId> doomed)
{
    Assert(std::ranges::is_sorted(doomed));
    // An earlier worker may have scrubbed a doomed key, and ended before that was written.
    bool must_sync = !doomed.empty();
    for (BlockNumber block = 0, end = RelationGetNumberOfBlocks(store); block < end; ++block)
        must_sync |= scrub_page(store, block, doomed);
    if (must_sync)
        sync_store(RelationGetSmgr(store));
}

void sync_store(SMgrRelation file)
{
    FlushRelationsAllBuffers(&file, 1);
    smgrimmedsync(file, MAIN_FORKNUM);
}

void leave_tombstones(Relation store, std::span<const KeyId> scrubbed)
{
    if (scrubbed.empty())
        return;
    const std::time_t now = std::time(nullptr);
    for (BlockNumber block = 0, end = RelationGetNumberOfBlocks(store); block < end; ++block)
        edit_rows(store, block, [&](KeyRecord& record, ItemPointerData) {
            if (std::ranges::binary_search(scrubbed, record.id()))
                record.make_tombstone(now);
        });
    delete_oldest_tombstones(store);
}

} // namespace tde::keys
