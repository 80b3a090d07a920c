#include "tdeoutput/indexes/label.hpp"

#include "tdeoutput/indexes/new_page.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/pages.hpp"

namespace tde::indexes {
namespace {

constexpr FullTransactionId never{PG_UINT64_MAX};
constexpr std::size_t label_offset = MAXALIGN(SizeOfPageHeaderData) + sizeof(BTDeletedPageData);
static_assert(label_offset + sizeof(IndexLabel) + sizeof(BTPageOpaqueData) <= BLCKSZ);

void mark(Page page)
{
    _bt_pageinit(page, BLCKSZ);
    BTPageGetOpaque(page)->btpo_flags = BTP_LEAF;
    BTPageSetDeleted(page, never);
}

bool is_marked(Page page)
{
    if (PageIsNew(page) || PageGetSpecialSize(page) != MAXALIGN(sizeof(BTPageOpaqueData)))
        return false;
    const BTPageOpaqueData* links = BTPageGetOpaque(page);
    return P_ISDELETED(links) && P_HAS_FULLXID(links) &&
           FullTransactionIdEquals(BTPageGetDeleteXid(page), never);
}

std::optional<IndexLabel> label_on(Page page)
{
    const std::size_t end = reinterpret_cast<PageHeader>(page)->pd_lower;
    if (!is_marked(page) || end < label_offset || end > BLCKSZ)
        return std::nullopt;
    return IndexLabel::parse(bytes_at(page, end).subspan(label_offset));
}

void put_label(Page page, const IndexLabel& label)
{
    const ConstBytes bytes = label.bytes();
    memcpy(page + label_offset, bytes.data(), bytes.size());
    reinterpret_cast<PageHeader>(page)->pd_lower = label_offset + bytes.size();
}

template <typename Read>
auto read_and_release(Buffer buffer, const Read& read)
{
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    const auto result = read(BufferGetPage(buffer));
    UnlockReleaseBuffer(buffer);
    return result;
}

[[noreturn]] void raise_damaged_label(Relation index)
{
    ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
            errmsg("sealed index \"%s\" has no valid label", pg::qualified_name(index)),
            errdetail("Its block %u is damaged, or was written by a later release.", label_block),
            errhint("REINDEX it."));
    pg_unreachable();
}

// `change` returns false if there is nothing to write.
template <typename Change>
void change_label(Relation index, const Change& change)
{
    bool is_valid = false;
    pg::edit_page(index, label_block, nullptr, [&](Buffer, Page page) {
        std::optional<IndexLabel> label = label_on(page);
        is_valid = label.has_value();
        if (!label || !change(*label))
            return false;
        put_label(page, *label);
        return true;
    });
    if (!is_valid)
        raise_damaged_label(index);
}

} // namespace

bool has_readable_file(Relation index)
{
    return !RELATION_IS_OTHER_TEMP(index) && (RelationIsPermanent(index) || !RecoveryInProgress());
}

bool has_label(Relation index)
{
    if (!pg::is_btree(index) || !has_readable_file(index))
        return false;
    const BlockNumber end =
        std::min(RelationGetNumberOfBlocks(index), label_block + label_block_count);
    for (BlockNumber block = label_block; block < end; ++block)
        if (read_and_release(ReadBuffer(index, block), is_marked))
            return true;
    return false;
}

bool has_label(const pg::Locator& file, bool is_permanent)
{
    SMgrRelation storage = smgropen(file, pg::no_backend);
    return smgrexists(storage, MAIN_FORKNUM) && smgrnblocks(storage, MAIN_FORKNUM) > label_block &&
           read_and_release(ReadBufferWithoutRelcache(file, MAIN_FORKNUM, label_block,
                                                      RBM_ZERO_ON_ERROR, nullptr, is_permanent),
                            is_marked);
}

IndexLabel read_label(Relation index)
{
    const std::optional<IndexLabel> label =
        read_and_release(ReadBuffer(index, label_block), label_on);
    if (!label)
        raise_damaged_label(index);
    return *label;
}

void write_first_label(Relation index, ForkNumber fork)
{
    IndexLabel label;
    pg::run_core("could not label an index", [&] { label = IndexLabel::make(); });
    for (BlockNumber i = 0; i < label_block_count; ++i) {
        PGAlignedBlock image;
        mark(image.data);
        if (i == 0)
            put_label(image.data, label);
        NewPage(index, fork).write(image);
    }
}

void add_key_to_label(Relation index, KeyId key)
{
    bool has_room = true;
    change_label(index, [&](IndexLabel& label) {
        if (label.has(key))
            return false;
        has_room = label.add(key);
        return has_room;
    });
    if (!has_room)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("index \"%s\" has been through %zu re-keyings that did not finish",
                       pg::qualified_name(index), IndexLabel::max_keys),
                errhint("REINDEX it."));
}

void save_progress(Relation index, const ResealingProgress& progress)
{
    change_label(index, [&](IndexLabel& label) {
        label.progress() = progress;
        return true;
    });
}

void leave_only_key(Relation index, KeyId key)
{
    change_label(index, [&](IndexLabel& label) {
        label.keep_only(key);
        return true;
    });
}

} // namespace tde::indexes
