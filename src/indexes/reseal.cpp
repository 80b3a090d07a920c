// A split moves values to the right, and copies one to the level above. So a walk from left to
// right, and from the leaves up, leaves nothing of the old key behind it.

#include "tdeoutput/indexes/reseal.hpp"

#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/indexes/routine.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/pages.hpp"

extern "C" {
#include "common/hashfn.h"
}

namespace tde::indexes {
namespace {

using Landmark = ResealingProgress::Landmark;

// What was deleted or moved is still there.
void clear_free_space(Page page)
{
    const auto* header = reinterpret_cast<PageHeader>(page);
    memset(page + header->pd_lower, 0, header->pd_upper - header->pd_lower);
}

std::uint64_t high_key_hash(Page page)
{
    const IndexTupleData* key = pg::entry_at(page, P_HIKEY);
    return hash_bytes_extended(reinterpret_cast<const unsigned char*>(key),
                               static_cast<int>(IndexTupleSize(key)), 0);
}

class Walk {
public:
    Walk(SealedIndex& sealed, ResealingProgress& progress, BufferAccessStrategy strategy)
        : sealed_(&sealed), shadow_(sealed.shadow()), progress_(&progress), strategy_(strategy)
    {
    }

    // The caller's snapshot keeps the pages that links lead to from being used again.
    void through_levels(BlockNumber& blocks_left)
    {
        BlockNumber block = P_NONE;
        while (progress_->level != ResealingProgress::past_root && blocks_left > 0) {
            CHECK_FOR_INTERRUPTS();
            if (block == P_NONE)
                block = first_unfinished_page();
            if (block != P_NONE)
                block = reseal_page(block, blocks_left);
            if (block == P_NONE)
                go_up();
        }
    }

    // No link leads to these. True at the end of the file.
    bool through_deleted_pages(BlockNumber& blocks_left)
    {
        const BlockNumber end = RelationGetNumberOfBlocks(shadow_);
        BlockNumber& block = progress_->next_block;
        block = std::max(block, label_block + label_block_count);
        for (; block < end && blocks_left > 0; ++block, --blocks_left) {
            CHECK_FOR_INTERRUPTS();
            pg::edit_page(shadow_, block, strategy_, [&](Buffer buffer, Page page) {
                _bt_checkpage(shadow_, buffer);
                clear_free_space(page);
                return P_IGNORE(BTPageGetOpaque(page));
            });
        }
        return block >= end;
    }

private:
    BlockNumber first_unfinished_page()
    {
        for (const Landmark& landmark : progress_->landmarks)
            if (const BlockNumber next = page_after(landmark); next != P_NONE)
                return next;
        const Buffer buffer = pg::leftmost_page(shadow_, progress_->level);
        if (!BufferIsValid(buffer))
            return P_NONE;
        const BlockNumber block = BufferGetBlockNumber(buffer);
        UnlockReleaseBuffer(buffer);
        return block;
    }

    // P_NONE if the page has been split or deleted since.
    BlockNumber page_after(const Landmark& landmark)
    {
        if (landmark.block == P_NONE)
            return P_NONE;
        const Buffer buffer = ReadBuffer(shadow_, landmark.block);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        _bt_checkpage(shadow_, buffer);
        Page page = BufferGetPage(buffer);
        const BTPageOpaqueData* links = BTPageGetOpaque(page);
        const bool is_same = !P_IGNORE(links) && !P_RIGHTMOST(links) &&
                             links->btpo_level == progress_->level &&
                             high_key_hash(page) == landmark.high_key_hash;
        const BlockNumber next = is_same ? links->btpo_next : P_NONE;
        UnlockReleaseBuffer(buffer);
        return next;
    }

    // Returns the next one. It is logged in any case, since a standby's free space may differ.
    BlockNumber reseal_page(BlockNumber block, BlockNumber& blocks_left)
    {
        std::optional<BlockNumber> next;
        pg::edit_page(shadow_, block, strategy_, [&](Buffer buffer, Page page) {
            _bt_checkpage(shadow_, buffer);
            const BTPageOpaqueData* links = BTPageGetOpaque(page);
            next = links->btpo_next;
            if (P_IGNORE(links))
                return false;
            const OffsetNumber last = PageGetMaxOffsetNumber(page);
            for (OffsetNumber offset = P_HIKEY; offset <= last; ++offset)
                reseal_entry(pg::entry_at(page, offset));
            clear_free_space(page);
            --blocks_left;
            if (!P_RIGHTMOST(links)) {
                std::shift_right(progress_->landmarks.begin(), progress_->landmarks.end(), 1);
                progress_->landmarks.front() = {high_key_hash(page), block, 0};
            }
            return true;
        });
        if (!next)
            ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
                    errmsg("block %u of index \"%s\" is empty", block,
                           RelationGetRelationName(shadow_)),
                    errhint("REINDEX it."));
        return *next;
    }

    void reseal_entry(IndexTuple entry)
    {
        IndexKeys& keys = sealed_->keys();
        const int count = BTreeTupleGetNAtts(entry, shadow_);
        for (int i = 0; i < std::min<int>(count, IndexRelationGetNumberOfAttributes(shadow_));
             ++i) {
            bool is_null = false;
            const Datum value = index_getattr(entry, i + 1, RelationGetDescr(shadow_), &is_null);
            if (is_null)
                continue;
            const Bytes sealed = sealed_->column(i).sealed_bytes(value);
            ValueSpace plain;
            const std::size_t size = keys.open(i, sealed, plain.data());
            keys.seal(i, {plain.data(), size}, sealed.data());
        }
    }

    void go_up()
    {
        uint32 root_level = 0;
        if (const Buffer root = _bt_gettrueroot(shadow_); BufferIsValid(root)) {
            root_level = BTPageGetOpaque(BufferGetPage(root))->btpo_level;
            UnlockReleaseBuffer(root);
        }
        progress_->landmarks = {};
        progress_->level =
            progress_->level < root_level ? progress_->level + 1 : ResealingProgress::past_root;
    }

    SealedIndex* sealed_;
    Relation shadow_;
    ResealingProgress* progress_;
    BufferAccessStrategy strategy_;
};

// True once no other key is left.
bool reseal_index(Relation index, KeyId key, BlockNumber& blocks_left,
                  BufferAccessStrategy strategy)
{
    SealedIndex* sealed = sealed_index_of(index);
    if (sealed == nullptr)
        return true;
    IndexLabel label = read_label(index);
    if (std::ranges::count(label.keys(), key) == std::ssize(label.keys()))
        return true;
    if (blocks_left == 0)
        return false;

    sealed->keys().prepare_to_write(key);
    ResealingProgress& progress = label.progress();
    if (progress.key != key)
        progress = {key, 0, 0, {}};
    Walk walk(*sealed, progress, strategy);
    PushActiveSnapshot(GetTransactionSnapshot());
    walk.through_levels(blocks_left);
    PopActiveSnapshot();
    const bool is_done =
        progress.level == ResealingProgress::past_root && walk.through_deleted_pages(blocks_left);
    if (is_done)
        leave_only_key(index, key);
    else
        save_progress(index, progress);
    return is_done;
}

// Not from the cache, which hears of a commit only after its writer seems gone. An index that is
// not ready is being built under the new key, or will never be read.
List* ready_indexes(Relation table)
{
    List* indexes = NIL;
    pg::any_row<FormData_pg_index>(IndexRelationId, IndexIndrelidIndexId, SnapshotSelf,
                                   {{Anum_pg_index_indrelid, RelationGetRelid(table)}},
                                   [&](const FormData_pg_index& index) {
                                       if (index.indisready)
                                           indexes = lappend_oid(indexes, index.indexrelid);
                                       return false;
                                   });
    return indexes;
}

} // namespace

Resealing reseal_indexes(Relation table, KeyId key, BlockNumber& blocks_left,
                         BufferAccessStrategy strategy)
{
    // This conflicts with CREATE INDEX, whose index we would not see, even once it is prepared.
    if (!ConditionalLockRelation(table, RowExclusiveLock))
        return Resealing::blocked;
    const List* indexes = ready_indexes(table);
    const ListCell* cell = nullptr;
    foreach (cell, indexes) {
        Relation index = ConditionalLockRelationOid(lfirst_oid(cell), RowExclusiveLock)
                             ? try_relation_open(lfirst_oid(cell), NoLock)
                             : nullptr;
        if (index == nullptr)
            return Resealing::blocked;
        const bool is_done = reseal_index(index, key, blocks_left, strategy);
        relation_close(index, NoLock);
        if (!is_done)
            return Resealing::unfinished;
    }
    return Resealing::done;
}

} // namespace tde::indexes
