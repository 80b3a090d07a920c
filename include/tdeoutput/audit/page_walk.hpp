// Examines each page of a relation as a copy, so that no lock is held while a key is fetched.
#pragma once

#include "tdeoutput/audit/damage.hpp"

namespace tde::audit {

// Of one page, in the order of its items.
class PageFindings {
public:
    explicit PageFindings(BlockNumber block) : block_(block) {}

    [[nodiscard]] BlockNumber block() const { return block_; }
    [[nodiscard]] bool is_empty() const { return all_ == NIL; }

    Damage& add(Damage::Kind kind, OffsetNumber item, const char* detail)
    {
        auto* damage = new (pg::allocate<Damage>()) Damage{kind, detail, block_, item};
        all_ = lappend(all_, damage);
        return *damage;
    }
    void add_for_page(const char* detail) { add(Damage::Kind::page, InvalidOffsetNumber, detail); }

    template <typename Use>
    void for_each(const Use& use) const
    {
        for (int i = 0; i < list_length(all_); ++i)
            use(*static_cast<const Damage*>(list_nth(all_, i)));
    }

private:
    BlockNumber block_;
    List* all_ = NIL;
};

template <typename Read>
void read_page(Relation relation, BlockNumber block, BufferAccessStrategy strategy,
               const Read& read)
{
    const Buffer buffer = ReadBufferExtended(relation, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    read(buffer);
    UnlockReleaseBuffer(buffer);
}

// The server lets some nonsense pass. An empty page is not sound either.
inline bool has_sound_header(Page page, std::size_t special_size)
{
    const auto* header = reinterpret_cast<PageHeader>(page);
    return header->pd_lower >= SizeOfPageHeaderData && header->pd_lower <= header->pd_upper &&
           header->pd_upper <= header->pd_special && header->pd_special == BLCKSZ - special_size &&
           PageGetPageSize(page) == BLCKSZ &&
           PageGetPageLayoutVersion(page) == PG_PAGE_LAYOUT_VERSION;
}

// Empty unless the line pointer leads to a place where an item of that size can be.
inline Bytes item_at(Page page, OffsetNumber offset, std::size_t least_size)
{
    const auto* header = reinterpret_cast<PageHeader>(page);
    const ItemIdData* item = PageGetItemId(page, offset);
    const std::size_t start = ItemIdGetOffset(item);
    const std::size_t size = ItemIdGetLength(item);
    if (size < least_size || start < header->pd_upper || start != MAXALIGN(start) ||
        start + size > header->pd_special)
        return {};
    return bytes_at(page, BLCKSZ).subspan(start, size);
}

// `checker` has look(buffer), for the locked page; examine(copy, findings); and take(damage), for
// each finding that stands.
template <typename Checker>
void walk_pages(Relation relation, Checker& checker)
{
    // A re-keying may have resealed the page since it was copied, and erased the copy's key.
    constexpr int max_tries = 3;
    BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
    auto* copy = static_cast<char*>(palloc(BLCKSZ));
    const auto examine = [&](PageFindings& findings) {
        const BlockNumber block = findings.block();
        for (int tries = 1;; ++tries) {
            read_page(relation, block, strategy, [&](Buffer buffer) {
                checker.look(buffer);
                memcpy(copy, BufferGetPage(buffer), BLCKSZ);
            });
            checker.examine(copy, findings);
            bool stands = findings.is_empty() || tries == max_tries;
            if (!stands)
                read_page(relation, block, strategy, [&](Buffer buffer) {
                    stands = memcmp(copy, BufferGetPage(buffer), BLCKSZ) == 0;
                });
            if (stands)
                return;
            findings = PageFindings(block);
        }
    };

    const BlockNumber end = RelationGetNumberOfBlocks(relation);
    MemoryContext caller = MemoryContextSwitchTo(
        AllocSetContextCreate(CurrentMemoryContext, "tde_heap page", ALLOCSET_DEFAULT_SIZES));
    for (BlockNumber block = 0; block < end; ++block) {
        CHECK_FOR_INTERRUPTS();
        PageFindings findings(block);
        if (const ErrorData* error = catch_damage([&] { examine(findings); }))
            findings.add_for_page(describe(*error));
        findings.for_each([&](const Damage& damage) { checker.take(damage); });
        MemoryContextReset(CurrentMemoryContext);
    }
    MemoryContextDelete(MemoryContextSwitchTo(caller));
    pfree(copy);
    FreeAccessStrategy(strategy);
}

} // namespace tde::audit
