#include "tdeoutput/audit/index_check.hpp"

#include "tdeoutput/audit/page_walk.hpp"
#include "tdeoutput/indexes/amcheck.hpp"
#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/indexes/routine.hpp"

namespace tde::audit {
namespace {

using Kind = Damage::Kind;

constexpr const char* malformed = "It does not have the format of an entry.";

bool is_sound_metapage(Page page)
{
    const BTMetaPageData* meta = BTPageGetMeta(page);
    return P_ISMETA(BTPageGetOpaque(page)) && meta->btm_magic == BTREE_MAGIC &&
           meta->btm_version >= BTREE_MIN_VERSION && meta->btm_version <= BTREE_VERSION;
}

// Takes a value off the front of `rest`, whose address has the entry's alignment. Empty if it does
// not fit. A sealed value is neither compressed nor external.
ConstBytes take_value(ConstBytes& rest, int16 length)
{
    std::size_t header = 0;
    std::size_t size = length;
    if (length < 0 && !rest.empty() && VARATT_IS_1B(rest.data())) {
        header = VARHDRSZ_SHORT;
        size = VARSIZE_1B(rest.data());
    } else if (length < 0) {
        const auto address = reinterpret_cast<std::uintptr_t>(rest.data());
        rest = rest.subspan(std::min<std::size_t>(INTALIGN(address) - address, rest.size()));
        header = VARHDRSZ;
        size = rest.size() >= VARHDRSZ && VARATT_IS_4B_U(rest.data()) ? VARSIZE(rest.data()) : 0;
    }
    if (size <= header || size > rest.size())
        return {};
    return std::exchange(rest, rest.subspan(size)).subspan(header, size - header);
}

class IndexPages {
public:
    // `sealed` is null if the index is plain, or if its values cannot be checked.
    IndexPages(Relation index, CheckedTable& table, indexes::SealedIndex* sealed, Report& report)
        : index_(index), table_(&table), table_blocks_(RelationGetNumberOfBlocks(table.relation)),
          sealed_(sealed), report_(&report), blocks_(RelationGetNumberOfBlocks(index)),
          uses_(static_cast<std::uint8_t*>(
              palloc_extended(blocks_ + 1, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO)))
    {
    }

    void look(Buffer /*buffer*/) const {}
    [[nodiscard]] bool is_sound() const { return is_sound_; }
    [[nodiscard]] bool has_opened_values() const { return sealed_ != nullptr; }

    void take(const Damage& damage)
    {
        is_sound_ = false;
        report_->add(index_, damage);
    }

    void examine(Page page, PageFindings& findings)
    {
        const BlockNumber block = findings.block();
        if (PageIsNew(page) && block != BTREE_METAPAGE) {
            note(block, is_empty);
        } else if (!has_sound_header(page, MAXALIGN(sizeof(BTPageOpaqueData))) ||
                   (block == BTREE_METAPAGE && !is_sound_metapage(page))) {
            findings.add_for_page("Its header is not valid.");
        } else if (block == BTREE_METAPAGE) {
            note(BTPageGetMeta(page)->btm_root, is_linked);
        } else if (!P_IGNORE(BTPageGetOpaque(page))) {
            examine_entries(page, findings);
        }
    }

    // A crash may leave empty pages, but no link leads to those.
    void find_lost_pages()
    {
        for (BlockNumber block = 1; block < blocks_; ++block) {
            bool is_lost = uses_[block] == (is_empty | is_linked);
            if (is_lost)
                read_page(index_, block, nullptr,
                          [&](Buffer buffer) { is_lost = PageIsNew(BufferGetPage(buffer)); });
            if (is_lost)
                take({Kind::page, "It is all zeros, although it is part of the tree.", block});
        }
        pfree(uses_);
        if (missing_block_ != InvalidBlockNumber)
            take(
                {Kind::index, psprintf("An entry leads to block %u, which its table does not have. "
                                       "If the table's file was cut short, restore that instead.",
                                       missing_block_)});
    }

private:
    static constexpr std::uint8_t is_empty = 1;
    static constexpr std::uint8_t is_linked = 2;

    void note(BlockNumber block, std::uint8_t use) { uses_[std::min(block, blocks_)] |= use; }

    void examine_entries(Page page, PageFindings& findings)
    {
        const BTPageOpaqueData* links = BTPageGetOpaque(page);
        if (PageGetMaxOffsetNumber(page) > MaxIndexTuplesPerPage) {
            findings.add_for_page("Its header is not valid.");
            return;
        }
        // The keys may have been forgotten since the last page.
        if (Failure failure; sealed_ != nullptr && !sealed_->keys().try_load_again(failure)) {
            report_->add_missing_key(std::nullopt, failure);
            sealed_ = nullptr;
        }
        note(links->btpo_prev, is_linked);
        note(links->btpo_next, is_linked);
        const OffsetNumber last = PageGetMaxOffsetNumber(page);
        for (OffsetNumber item = P_HIKEY; item <= last; ++item) {
            const Bytes bytes = item_at(page, item, sizeof(IndexTupleData));
            auto* entry = reinterpret_cast<IndexTuple>(bytes.data());
            if (bytes.empty() || IndexTupleSize(entry) != bytes.size()) {
                findings.add(Kind::index_entry, item, "Its line pointer or length is not valid.");
                continue;
            }
            if (!P_ISLEAF(links) && item >= P_FIRSTDATAKEY(links))
                note(BTreeTupleGetDownLink(entry), is_linked);
            const char* fault = sealed_ != nullptr ? fault_of(entry) : nullptr;
            if (fault == nullptr && P_ISLEAF(links) && item >= P_FIRSTDATAKEY(links) &&
                !follow_rows(entry))
                fault = malformed;
            if (fault != nullptr)
                findings.add(Kind::index_entry, item,
                             psprintf("%s It is on level %u.", fault, links->btpo_level));
        }
    }

    // False if the entry is malformed.
    bool follow_rows(IndexTuple entry)
    {
        if (BTreeTupleIsPivot(entry))
            return false;
        std::span<const ItemPointerData> rows(&entry->t_tid, 1);
        if (BTreeTupleIsPosting(entry)) {
            const std::size_t start = BTreeTupleGetPostingOffset(entry);
            const std::size_t count = BTreeTupleGetNPosting(entry);
            if (start != SHORTALIGN(start) ||
                start + count * sizeof(ItemPointerData) > IndexTupleSize(entry))
                return false;
            rows = {BTreeTupleGetPosting(entry), count};
        }
        for (const ItemPointerData& row : rows)
            follow_to_block(ItemPointerGetBlockNumberNoCheck(&row));
        return true;
    }

    // The table may have grown or filled the page since we saw it. Our lock keeps it from
    // shrinking.
    void follow_to_block(BlockNumber block)
    {
        if (block >= table_blocks_ && missing_block_ == InvalidBlockNumber) {
            table_blocks_ = RelationGetNumberOfBlocks(table_->relation);
            if (block >= table_blocks_)
                missing_block_ = block;
        }
        if (block > INT_MAX || !bms_is_member(static_cast<int>(block), table_->empty_blocks))
            return;
        table_->empty_blocks = bms_del_member(table_->empty_blocks, static_cast<int>(block));
        bool is_lost = false;
        read_page(table_->relation, block, nullptr,
                  [&](Buffer buffer) { is_lost = PageIsNew(BufferGetPage(buffer)); });
        if (is_lost)
            report_->add(table_->relation,
                         {Kind::page, "It is all zeros, although an index has rows there.", block});
    }

    const char* fault_of(IndexTuple entry)
    {
        const std::size_t size = IndexTupleSize(entry);
        const std::size_t start = IndexInfoFindDataOffset(entry->t_info);
        const int count = BTreeTupleGetNAtts(entry, index_);
        if (start > size || count > IndexRelationGetNumberOfAttributes(index_))
            return malformed;
        const ConstBytes bytes = bytes_at(entry, size);
        ConstBytes rest = bytes.subspan(start);
        for (int i = 0; i < count; ++i) {
            if (IndexTupleHasNulls(entry) && att_isnull(i, &bytes[sizeof(IndexTupleData)]))
                continue;
            const ConstBytes value = take_value(rest, sealed_->column(i).sealed_length());
            indexes::ValueSpace plain;
            if (value.empty())
                return malformed;
            if (sealed_->keys().try_open(i, value, plain.data()) == 0)
                return psprintf("Its column %d fails authentication.", i + 1);
        }
        return nullptr;
    }

    Relation index_;
    CheckedTable* table_;
    BlockNumber table_blocks_;
    BlockNumber missing_block_ = InvalidBlockNumber;
    bool is_sound_ = true;
    indexes::SealedIndex* sealed_;
    Report* report_;
    BlockNumber blocks_;
    std::uint8_t* uses_; // for each block, and one more for all that lie beyond
};

// amcheck stops at the first fault.
bool check_structure(Relation index, const CheckedTable& table, Report& report)
{
    using indexes::Comparison;
    const auto run = [&](Comparison comparison) {
        return catch_damage([&] { indexes::run_amcheck(index, comparison); },
                            ERRCODE_OBJECT_IN_USE);
    };
    const ErrorData* error = run(table.is_sound ? Comparison::with_table : Comparison::none);
    if (error != nullptr && error->sqlerrcode == ERRCODE_OBJECT_IN_USE) // by a re-keying
        error = run(Comparison::none);
    if (error != nullptr)
        report.add(index, {Kind::index, describe(*error)});
    return error == nullptr;
}

} // namespace

bool check_index(Relation index, CheckedTable& table, Report& report)
{
    indexes::SealedIndex* sealed = nullptr;
    bool has_keys = true;
    Failure failure;
    const ErrorData* error = catch_damage([&] {
        sealed = indexes::sealed_index_of(index);
        if (sealed == nullptr)
            return;
        sealed->keys().drop_old_keys();
        has_keys = sealed->keys().try_load_again(failure);
    });
    if (!has_keys && !report.lacks_any_key() &&
        (row_is_lost(failure.cause) || failure.cause == Cause::row_or_key_wrong))
        report.add(index, {Kind::page, "Its label names a key that the table does not have.",
                           indexes::label_block});
    else if (!has_keys)
        report.add_missing_key(std::nullopt, failure);
    if (error != nullptr)
        report.add(index, {Kind::index, describe(*error)});

    const bool can_open = has_keys && error == nullptr;
    IndexPages pages(index, table, can_open ? sealed : nullptr, report);
    walk_pages(index, pages);
    pages.find_lost_pages();
    if (!can_open || !pages.is_sound() || (sealed != nullptr && !pages.has_opened_values()))
        return false;
    return !index->rd_index->indisvalid || check_structure(index, table, report);
}

} // namespace tde::audit
