#include "tdeoutput/keys/store_upkeep.hpp"

#include "tdeoutput/keys/own_relations.hpp"
#include "tdeoutput/keys/store_truncation.hpp"
#include "tdeoutput/pg/pages.hpp"

extern "C" {
#include "storage/procarray.h"
}

namespace tde::keys {
namespace {

using jobs::Pace;

constexpr BlockNumber spare_blocks = 8;
constexpr std::size_t spare_rows = 256;
constexpr std::size_t most_moves_under_lock = 2048;

struct Survey {
    BlockNumber blocks = 0;
    BlockNumber end_of_live = 0; // no later block has a live row
    BlockNumber end_of_used = 0; // nor anything that VACUUM has yet to remove
    std::size_t live = 0;
    std::size_t live_bytes = 0;
    std::size_t removable = 0;
    std::size_t still_visible = 0; // deleted, but not for every snapshot

    // With a fifth left free.
    [[nodiscard]] BlockNumber blocks_for(std::size_t rows) const
    {
        return rows * (live_bytes / std::max<std::size_t>(live, 1)) * 5 / 4 / BLCKSZ + 1;
    }
    // Not yet after a rotation, which leaves it half empty and will need that room again.
    [[nodiscard]] bool is_too_large_for(std::size_t rows) const
    {
        return blocks > blocks_for(rows) * 7 / 4 + spare_blocks;
    }
    [[nodiscard]] bool is_worth_cutting() const { return end_of_used <= blocks / 4 * 3; }
};

template <typename Use>
void read_page(Relation store, BlockNumber block, const Use& use)
{
    CHECK_FOR_INTERRUPTS();
    const Buffer buffer = ReadBuffer(store, block);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    use(buffer, BufferGetPage(buffer));
    UnlockReleaseBuffer(buffer);
}

void survey_page(Relation store, Buffer buffer, TransactionId oldest_xmin, Survey& survey)
{
    Page page = BufferGetPage(buffer);
    const BlockNumber block = BufferGetBlockNumber(buffer);
    const OffsetNumber last = PageGetMaxOffsetNumber(page);
    for (OffsetNumber at = FirstOffsetNumber; at <= last; ++at) {
        if (ItemIdIsUsed(PageGetItemId(page, at)))
            survey.end_of_used = block + 1;
        if (ItemIdIsDead(PageGetItemId(page, at)))
            ++survey.removable;
    }
    pg::for_each_tuple(store, block, page, [&](HeapTupleData& tuple) {
        const HTSV_Result state = HeapTupleSatisfiesVacuum(&tuple, oldest_xmin, buffer);
        if (state == HEAPTUPLE_DEAD) {
            ++survey.removable;
        } else if (state == HEAPTUPLE_RECENTLY_DEAD) {
            ++survey.still_visible;
        } else {
            ++survey.live;
            survey.live_bytes += MAXALIGN(tuple.t_len) + sizeof(ItemIdData);
            survey.end_of_live = block + 1;
        }
    });
}

Survey survey_of(Relation store)
{
    Survey survey{.blocks = RelationGetNumberOfBlocks(store)};
    const TransactionId oldest_xmin = GetOldestNonRemovableTransactionId(store);
    for (BlockNumber block = 0; block < survey.blocks; ++block)
        read_page(store, block,
                  [&](Buffer buffer, Page) { survey_page(store, buffer, oldest_xmin, survey); });
    return survey;
}

// The first block from `block` on that has room for the key, or `end`.
BlockNumber find_room(Relation store, BlockNumber block, BlockNumber end, const KeyRecord& record)
{
    const Size size = MAXALIGN(MAXALIGN(SizeofHeapTupleHeader) + VARHDRSZ + record.bytes().size() +
                               record.locator().size());
    for (bool has_room = false; block < end; ++block) {
        read_page(store, block, [&](Buffer, Page page) {
            has_room = PageIsNew(page) || PageGetHeapFreeSpace(page) >= size;
        });
        if (has_room)
            break;
    }
    return block;
}

// False if no row could be moved to a block before `end`.
bool move_rows_forward(Relation store, BlockNumber end)
{
    std::size_t moved = 0;
    BlockNumber target = 0;
    for (StoreReader reader(SnapshotSelf, end); const auto rows = reader.next_page();) {
        for (const auto& [record, position] : *rows) {
            if (!record)
                continue;
            target = find_room(store, target, end, *record);
            if (target == end)
                break;
            RelationSetTargetBlock(store, target);
            replace_key(store, position, *record);
            ++moved;
        }
        if (moved >= most_moves_under_lock || target == end)
            reader.skip_rest();
    }
    return moved > 0;
}

// False if there is no store, or its lock is taken.
template <typename Body>
bool in_transaction(LOCKMODE lock, const Body& body)
{
    StartTransactionCommand();
    const Oid oid = key_store_oid();
    const bool is_free = OidIsValid(oid) && ConditionalLockRelationOid(oid, lock);
    Relation store = is_free ? try_table_open(oid, NoLock) : nullptr;
    if (store != nullptr) {
        PushActiveSnapshot(GetTransactionSnapshot());
        body(store);
        PopActiveSnapshot();
        table_close(store, NoLock);
    }
    CommitTransactionCommand();
    return store != nullptr;
}

// With the strongest lock, so that no scan can miss a row that moves.
bool shrink(const Survey& outdated)
{
    bool has_progressed = false;
    in_transaction(AccessExclusiveLock, [&](Relation store) {
        if (!outdated.is_worth_cutting()) {
            has_progressed = move_rows_forward(store, outdated.blocks_for(outdated.live));
        } else if (const Survey survey = survey_of(store); survey.is_worth_cutting()) {
            truncate_store(store, survey.end_of_used);
            pg::reindex_with_checks(RelationGetRelid(store));
            has_progressed = true;
        }
    });
    return has_progressed;
}

bool can_shrink(const Survey& survey)
{
    const BlockNumber needed = survey.blocks_for(survey.live);
    if (survey.end_of_live <= needed)
        return survey.is_worth_cutting();
    return survey.is_worth_cutting() || survey.still_visible <= survey.live / 8;
}

} // namespace

Pace keep_store_small(std::size_t turnover, TimestampTz deadline)
{
    do {
        Survey survey;
        const bool has_surveyed = in_transaction(AccessShareLock, [&](Relation store) {
            survey = survey_of(store);
            const std::size_t tolerated =
                survey.is_too_large_for(survey.live) ? 0 : spare_rows + survey.live / 8;
            if (survey.removable > tolerated &&
                ConditionalLockRelation(store, ShareUpdateExclusiveLock)) {
                vacuum_own_relation(store);
                survey = survey_of(store);
            }
        });
        if (!has_surveyed || !survey.is_too_large_for(survey.live))
            return Pace::finished;
        if (!survey.is_too_large_for(survey.live + 2 * turnover))
            return Pace::waiting;
        if (!can_shrink(survey) || !shrink(survey))
            return Pace::stuck;
    } while (GetCurrentTimestamp() < deadline);
    return Pace::working;
}

} // namespace tde::keys
