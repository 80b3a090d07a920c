// Checks a TOAST table: first every chunk where it lies, and then that each value which a row
// points to is whole. Damaged chunks are reported last, when their rows are known.
#pragma once

#include "tdeoutput/audit/heap_pages.hpp"

namespace tde::audit {

class ToastCheck {
public:
    ToastCheck(Relation toast, Report& report, Opener& opener);

    void check_chunks();
    // Null if there is nothing to say beyond what check_chunks() has found.
    const char* fault_of(const varatt_external& pointer, ItemPointerData row);
    void finish();

    // For walk_pages().
    void look(Buffer buffer) { pages_.look(buffer); }
    void examine(Page copy, PageFindings& findings);
    void take(const Damage& damage);

private:
    const char* follow(const varatt_external& pointer, ItemPointerData row);
    [[nodiscard]] Damage* damage_at(ItemPointerData position) const;

    Relation toast_;
    Report* report_;
    Opener* opener_;
    HeapPages pages_;
    Relation index_ = nullptr; // only if it is sound
    MemoryContext memory_ = CurrentMemoryContext;
    StringInfoData held_{}; // an array of Damage, by position
};

} // namespace tde::audit
