// Checks a B-tree: every page and entry where it lies, on all levels. If those are sound, amcheck
// then checks what nothing authenticates: their order, and that each row has its entry.
#pragma once

#include "tdeoutput/audit/damage.hpp"

namespace tde::audit {

// What the walk over the index's table has left.
struct CheckedTable {
    Relation relation;
    bool is_sound; // only then can its rows be compared with the index
    // Pages of zeros. They are damage if an entry leads there, and then leave the set.
    Bitmapset* empty_blocks;
};

// True if the index itself is sound.
bool check_index(Relation index, CheckedTable& table, Report& report);

} // namespace tde::audit
