// A pg_tde row's IV is its block and offset, which the reorder buffer does not keep.
#pragma once

#include "tdeoutput/decode/row_change.hpp"

namespace tde::decode {

struct RowPositions {
    pg_tde::Position new_row;
    pg_tde::Position old_row; // if the change has one
};

inline pg_tde::Position position_from(ItemPointerData pointer)
{
    return {ItemPointerGetBlockNumberNoCheck(&pointer),
            ItemPointerGetOffsetNumberNoCheck(&pointer)};
}

// For an INSERT or an UPDATE.
RowPositions find_positions(Stream& stream, ReorderBufferChange* change);

} // namespace tde::decode
