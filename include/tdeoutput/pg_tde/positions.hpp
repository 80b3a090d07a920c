// A pg_tde row's IV is its block and offset, which the reorder buffer does not keep.
#pragma once

#include "tdeoutput/pg_tde/format.hpp"

namespace tde::pg_tde {

inline bool position_cache = true;

struct RowPositions {
    Position new_row;
    Position old_row; // if the change has one
};

inline Position position_from(ItemPointerData pointer)
{
    return {ItemPointerGetBlockNumberNoCheck(&pointer),
            ItemPointerGetOffsetNumberNoCheck(&pointer)};
}

// For an INSERT or an UPDATE.
RowPositions find_positions(Format& format, ReorderBufferChange* change);

} // namespace tde::pg_tde
