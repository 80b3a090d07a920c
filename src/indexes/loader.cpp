#include "tdeoutput/indexes/loader.hpp"

#include "tdeoutput/pg/memory.hpp"

namespace tde::indexes {
namespace {

void append(Page page, IndexTuple entry)
{
    if (PageAddItem(page, reinterpret_cast<Item>(entry), IndexTupleSize(entry), InvalidOffsetNumber,
                    false, false) == InvalidOffsetNumber)
        elog(ERROR, "an entry does not fit its page of a sealed index");
}

// The key below all others.
IndexTupleData without_key(BlockNumber child)
{
    IndexTupleData pivot{};
    pivot.t_info = sizeof pivot;
    BTreeTupleSetNAtts(&pivot, 0, false);
    BTreeTupleSetDownLink(&pivot, child);
    return pivot;
}

} // namespace

// A page's high key comes from the first entry of the next. So entries wait on a page of their own,
// whose last one holds the place of that key.
struct Loader::Level {
    PGAlignedBlock waiting;
    uint32 number;
    NewPage page;
    BlockNumber previous;
    IndexTuple low_key; // the previous page's high key
    Level* above;
};

Loader::Loader(Relation shadow, bool may_deduplicate)
    : shadow_(shadow), comparison_(_bt_mkscankey(shadow, nullptr))
{
    comparison_->allequalimage = may_deduplicate;
}

Loader::Level* Loader::begin_level(uint32 number)
{
    if (strategy_ == nullptr)
        strategy_ = GetAccessStrategy(BAS_BULKWRITE);
    auto* level = pg::allocate<Level>();
    _bt_pageinit(level->waiting.data, BLCKSZ);
    level->number = number;
    level->page = NewPage(shadow_, MAIN_FORKNUM, strategy_);
    level->previous = P_NONE;
    return level;
}

bool Loader::is_full(Level& level, IndexTuple next) const
{
    Page page = level.waiting.data;
    const bool is_leaf = level.number == 0;
    const std::size_t room = PageGetFreeSpace(page);
    // A leaf's high key may gain a heap position.
    if (room < MAXALIGN(IndexTupleSize(next)) + (is_leaf ? MAXALIGN(sizeof(ItemPointerData)) : 0))
        return true;
    const OffsetNumber count = PageGetMaxOffsetNumber(page);
    if (count < 3)
        return false;
    IndexTuple last = pg::entry_at(page, count);
    const std::size_t positions =
        BTreeTupleIsPosting(last) ? IndexTupleSize(last) - BTreeTupleGetPostingOffset(last) : 0;
    const int percent = is_leaf ? BTGetFillFactor(shadow_) : BTREE_NONLEAF_FILLFACTOR;
    return room + positions < std::size_t{BLCKSZ} * (100 - percent) / 100;
}

// With the waiting entries up to `last`. The rightmost page has no high key.
void Loader::write_page(Level& level, IndexTuple high_key, OffsetNumber last, BlockNumber next)
{
    PGAlignedBlock image;
    _bt_pageinit(image.data, BLCKSZ);
    BTPageOpaqueData* links = BTPageGetOpaque(image.data);
    links->btpo_prev = level.previous;
    links->btpo_next = next;
    links->btpo_level = level.number;
    links->btpo_flags = (level.number == 0 ? BTP_LEAF : 0) |
                        (level.previous == P_NONE && next == P_NONE ? BTP_ROOT : 0);
    if (high_key != nullptr)
        append(image.data, high_key);
    for (OffsetNumber offset = FirstOffsetNumber; offset <= last; ++offset) {
        IndexTuple entry = pg::entry_at(level.waiting.data, offset);
        if (level.number > 0 && offset == FirstOffsetNumber) {
            IndexTupleData lowest = without_key(BTreeTupleGetDownLink(entry));
            append(image.data, &lowest);
        } else {
            append(image.data, entry);
        }
    }
    level.page.write(image);
}

void Loader::link_from_above(Level& level, BlockNumber block)
{
    IndexTupleData lowest = without_key(block);
    IndexTuple pivot = level.low_key != nullptr ? level.low_key : &lowest;
    BTreeTupleSetDownLink(pivot, block);
    if (level.above == nullptr)
        level.above = begin_level(level.number + 1);
    add(level.above, pivot);
    if (level.low_key != nullptr)
        pfree(level.low_key);
}

void Loader::turn_page(Level& level)
{
    Page waiting = level.waiting.data;
    const OffsetNumber count = PageGetMaxOffsetNumber(waiting);
    if (count < 2)
        elog(ERROR, "two entries do not fit a page of a sealed index");
    const OffsetNumber last = count - 1;
    IndexTuple carried = CopyIndexTuple(pg::entry_at(waiting, count));
    IndexTuple high_key =
        level.number == 0 ? _bt_truncate(shadow_, pg::entry_at(waiting, last), carried, comparison_)
                          : CopyIndexTuple(carried);
    const BlockNumber block = level.page.block();
    const NewPage next(shadow_, MAIN_FORKNUM, strategy_);
    write_page(level, high_key, last, next.block());
    link_from_above(level, block);

    level.page = next;
    level.previous = block;
    level.low_key = high_key;
    _bt_pageinit(waiting, BLCKSZ);
    append(waiting, carried);
    pfree(carried);
}

void Loader::add(Level*& level, IndexTuple entry)
{
    if (level == nullptr)
        level = begin_level(0);
    if (is_full(*level, entry))
        turn_page(*level);
    append(level->waiting.data, entry);
}

Loader::Root Loader::finish()
{
    Root root{P_NONE, 0};
    for (Level* level = leaves_; level != nullptr; level = level->above) {
        root = {level->page.block(), level->number};
        write_page(*level, nullptr, PageGetMaxOffsetNumber(level->waiting.data), P_NONE);
        if (level->previous != P_NONE)
            link_from_above(*level, root.block);
    }
    if (strategy_ != nullptr)
        FreeAccessStrategy(strategy_);
    return root;
}

} // namespace tde::indexes
