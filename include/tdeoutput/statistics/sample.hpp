// A random sample of a table's rows, drawn as the server's ANALYZE draws it.
#pragma once

#include "tdeoutput/pg/compat.hpp"

namespace tde::statistics {

struct Sample {
    std::span<HeapTuple> rows; // in the order of their positions
    double total_rows;
};

// `members` are the table alone, or its whole inheritance tree, and are locked. The rows have the
// table's columns.
Sample draw_sample(Relation table, const List* members, int size);

} // namespace tde::statistics
