// What the checks of a table and of its TOAST table share: heap's own structure, which nothing
// authenticates, and the telling of damage from a missing key.
#pragma once

#include "tdeoutput/audit/page_walk.hpp"

namespace tde::audit {

class HeapPages {
public:
    explicit HeapPages(Relation relation) : relation_(relation) {}

    // Notes which rows of the locked page the statement's snapshot shows.
    void look(Buffer buffer);
    // The pages of zeros that it has met.
    [[nodiscard]] Bitmapset* empty_blocks() const { return empty_blocks_; }

    // Calls `use(tuple)` for each of those in the copy, and notes faults of the structure as
    // `kind`.
    template <typename Use>
    void for_each_row(Page copy, Damage::Kind kind, PageFindings& findings, const Use& use) const
    {
        if (page_fault_ != nullptr)
            findings.add_for_page(page_fault_);
        for (OffsetNumber offset = FirstOffsetNumber; offset <= count_; ++offset) {
            const Item& item = items_[offset - 1];
            if (item.fault != nullptr)
                findings.add(kind, offset, item.fault);
            if (HeapTupleData tuple{}; item.is_visible) {
                point_at(tuple, copy, findings.block(), offset);
                use(tuple);
            }
        }
    }

private:
    struct Item {
        const char* fault;
        bool is_visible;
    };

    void point_at(HeapTupleData& tuple, Page page, BlockNumber block, OffsetNumber offset) const;
    [[nodiscard]] Item judge(Buffer buffer, OffsetNumber offset) const;
    [[nodiscard]] bool has_possible_transactions(HeapTupleHeader header) const;

    Relation relation_;
    MemoryContext memory_ = CurrentMemoryContext;
    Bitmapset* empty_blocks_ = nullptr;
    TransactionId next_xid_ = InvalidTransactionId;
    const char* page_fault_ = nullptr;
    OffsetNumber count_ = 0;
    std::array<Item, MaxHeapTuplesPerPage> items_{};
};

// Opens envelopes of one table, and reports the keys that cannot be had.
class Opener {
public:
    enum class Outcome : std::uint8_t { opened, damaged, unchecked };

    Opener(Relation table, Report& report) : table_(table), report_(&report) {}

    // `out` has room for a page.
    Outcome open(ConstBytes context, ConstBytes sealed, std::uint8_t* out);
    // After `damaged`.
    [[nodiscard]] const char* detail() const { return pstrdup(failure_.detail.data()); }

private:
    [[nodiscard]] bool has_stored_key();

    Relation table_;
    Report* report_;
    Failure failure_{};
    std::optional<bool> has_stored_key_;
};

} // namespace tde::audit
