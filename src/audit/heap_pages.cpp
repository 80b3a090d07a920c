#include "tdeoutput/audit/heap_pages.hpp"

#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/pages.hpp"
#include "tdeoutput/sealed/sealing.hpp"

namespace tde::audit {

void HeapPages::point_at(HeapTupleData& tuple, Page page, BlockNumber block,
                         OffsetNumber offset) const
{
    ItemPointerSet(&tuple.t_self, block, offset);
    tuple.t_tableOid = RelationGetRelid(relation_);
    pg::point_at(tuple, page, offset);
}

// Any other id would hide the row, or raise an error in whoever asks about it.
bool HeapPages::has_possible_transactions(HeapTupleHeader header) const
{
    const auto is_possible = [&](TransactionId xid) {
        return !TransactionIdIsNormal(xid) ||
               (TransactionIdPrecedes(xid, next_xid_) &&
                TransactionIdFollowsOrEquals(xid, relation_->rd_rel->relfrozenxid));
    };
    if (HeapTupleHeaderXminInvalid(header))
        return true;
    if (!HeapTupleHeaderXminFrozen(header) &&
        ((header->t_infomask & HEAP_MOVED) != 0 || !is_possible(HeapTupleHeaderGetRawXmin(header))))
        return false;
    if ((header->t_infomask & HEAP_XMAX_INVALID) != 0 ||
        HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask))
        return true;
    const TransactionId deleter = HeapTupleHeaderGetRawXmax(header);
    if ((header->t_infomask & HEAP_XMAX_IS_MULTI) == 0)
        return is_possible(deleter);
    return (header->t_infomask & HEAP_XMAX_COMMITTED) == 0 &&
           MultiXactIdPrecedes(deleter, ReadNextMultiXactId()) &&
           MultiXactIdPrecedesOrEquals(relation_->rd_rel->relminmxid, deleter);
}

HeapPages::Item HeapPages::judge(Buffer buffer, OffsetNumber offset) const
{
    constexpr Item bad_pointer{"Its line pointer is not valid.", false};
    Page page = BufferGetPage(buffer);
    const ItemIdData* item = PageGetItemId(page, offset);
    if (ItemIdIsRedirected(item)) {
        const OffsetNumber target = ItemIdGetRedirect(item);
        const bool leads_to_row = target >= FirstOffsetNumber && target <= count_ &&
                                  ItemIdIsNormal(PageGetItemId(page, target));
        return leads_to_row && !ItemIdHasStorage(item) ? Item{} : bad_pointer;
    }
    if (!ItemIdIsNormal(item))
        return ItemIdHasStorage(item) ? bad_pointer : Item{};
    if (item_at(page, offset, MAXALIGN(SizeofHeapTupleHeader)).empty())
        return bad_pointer;

    HeapTupleData tuple{};
    point_at(tuple, page, BufferGetBlockNumber(buffer), offset);
    if (!has_possible_transactions(tuple.t_data))
        return {"Its header names a transaction that cannot have written it.", false};
    return {nullptr, HeapTupleSatisfiesVisibility(&tuple, GetActiveSnapshot(), buffer)};
}

void HeapPages::look(Buffer buffer)
{
    Page page = BufferGetPage(buffer);
    count_ = 0;
    page_fault_ = nullptr;
    if (PageIsNew(page)) {
        MemoryContext previous = MemoryContextSwitchTo(memory_);
        if (const BlockNumber block = BufferGetBlockNumber(buffer); block <= INT_MAX)
            empty_blocks_ = bms_add_member(empty_blocks_, static_cast<int>(block));
        MemoryContextSwitchTo(previous);
        return;
    }
    if (!has_sound_header(page, 0) || PageGetMaxOffsetNumber(page) > MaxHeapTuplesPerPage) {
        page_fault_ = "Its header is not valid.";
        return;
    }
    next_xid_ = ReadNextTransactionId();
    count_ = PageGetMaxOffsetNumber(page);
    for (OffsetNumber offset = FirstOffsetNumber; offset <= count_; ++offset)
        items_[offset - 1] = judge(buffer, offset);
}

bool Opener::has_stored_key()
{
    if (!has_stored_key_) {
        Relation store = keys::open_key_store(AccessShareLock);
        has_stored_key_ = !std::ranges::all_of(
            keys::read_principal_and_keys_of(store, keys::storage_of(pg::file_of(table_))),
            keys::is_principal);
        table_close(store, AccessShareLock);
    }
    return *has_stored_key_;
}

Opener::Outcome Opener::open(ConstBytes context, ConstBytes sealed, std::uint8_t* out)
{
    const std::optional<Envelope> envelope = Envelope::parse(sealed);
    if (envelope && report_->lacks(envelope->key_id()))
        return Outcome::unchecked;
    if (sealed::open(keys::KeyCache::of_backend(), context, sealed, out, failure_))
        return Outcome::opened;
    if (!envelope || row_is_lost(failure_.cause))
        return Outcome::damaged;
    // If the store has the table's keys, it is the row that names a wrong one.
    if (failure_.cause == Cause::row_or_key_wrong &&
        (RelationUsesLocalBuffers(table_) || has_stored_key())) {
        failure_.set(Cause::row_damaged, "It names a key that the table does not have.");
        return Outcome::damaged;
    }
    report_->add_missing_key(envelope->key_id(), failure_);
    return Outcome::unchecked;
}

} // namespace tde::audit
