// pg_tde authenticates nothing: a wrong key gives wrong bytes, and a row of integers always parses.
// These checks look for other evidence about a key.
#pragma once

#include "tdeoutput/pg/rows.hpp"
#include "tdeoutput/pg_tde/core/key_finder.hpp"

namespace tde::pg_tde {

// In order of how well they speak of a key. Unknown: no index, no row, or the table has a newer
// file. Locked: there may be evidence later.
enum class Verdict : std::uint8_t { wrong, unknown, locked, right };

// Indexes are not encrypted, so a btree entry is known plaintext for the row that it points at.
Verdict verdict_of_index(Relation relation, Columns columns, Cipher& cipher);
Verdict best_verdict_of_index(Relation relation, Columns columns, KeyCandidates& candidates);

// False if no value of the column's type has these bytes. The value is not a TOAST pointer.
bool value_is_possible(Form_pg_attribute column, Datum value);

// The same for each inline value of a well-formed row.
bool values_are_possible(HeapTuple tuple, TupleDesc descriptor);

} // namespace tde::pg_tde
