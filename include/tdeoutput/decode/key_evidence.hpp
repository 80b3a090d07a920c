// pg_tde authenticates nothing: a wrong key gives wrong bytes, and a row of integers always parses.
// These checks look for other evidence about a key.
#pragma once

#include "tdeoutput/formats/pg_tde_cipher.hpp"
#include "tdeoutput/pg/rows.hpp"

namespace tde::decode {

// Indexes are not encrypted, so a btree entry is known plaintext for the row that it points at.
// False if there is no such evidence: no index, no row, a newer file, or a conflicting lock.
bool index_refutes_key(Relation relation, Columns columns, pg_tde::Cipher& cipher);

// False if no value of the column's type has these bytes. The value is not a TOAST pointer.
bool value_is_possible(Form_pg_attribute column, Datum value);

// The same for each inline value of a well-formed row.
bool values_are_possible(HeapTuple tuple, TupleDesc descriptor);

} // namespace tde::decode
