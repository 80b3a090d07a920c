// Rows that heap's own routines put into an encrypted table. Nothing authenticates them, so no
// query gets one. Release 1.0 let them commit, and a refused transaction leaves them dead.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::heap {

inline bool is_unsealed(const HeapTupleData& stored)
{
    return HeapTupleHeaderGetNatts(stored.t_data) != 0;
}

bool was_rolled_back(const HeapTupleData& stored);

// One that this transaction wrote. Reads the table from its end until it finds one.
bool has_new_unsealed_row(Relation table);

// For a row that did not open. Null if it is damaged rather than unsealed. If it was rolled back,
// only a rewrite can have come upon it, and gets a row of NULLs to discard. Any other raises an
// error, except during recover_and_close().
HeapTuple open_unsealed_row(Relation table, HeapTupleData stored, MemoryContext memory);

// For a rewrite: the opened row with its TOAST values, which are unsealed too, inside it.
HeapTuple recover_row(Relation table, HeapTuple row, HTSV_Result state, MemoryContext memory);

// Rewrites the table with all rows sealed, and returns how many live ones were not. The caller
// holds the strongest lock.
int64 recover_and_close(Relation table);

} // namespace tde::heap
