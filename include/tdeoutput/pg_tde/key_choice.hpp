// Settles on one key for a pg_tde row or value: the only candidate that no evidence refutes.
#pragma once

#include "tdeoutput/pg_tde/positions.hpp"

namespace tde::pg_tde {

inline constexpr const char* row_misfit = "The decrypted row does not fit the table's columns.";

// Each gives exactly one candidate, or null with `stream.failure` set.
KeyCandidates* choose_row_key(RowChange& change, Position position);
KeyCandidates* choose_value_key(RowChange& change, int column, ToastValue& value);

// Call once `stream.failure` casts doubt on a key, so that it is fetched and examined again.
void forget_keys_after_failure(Format& format);

// Returns false.
bool fail_with_origin(Format& format, Cause cause, const char* finding, const KeyCandidates& key);

// A decrypted copy, or null if that is no row of the table.
HeapTuple decrypted_row(const RowChange& change, HeapTuple stored, Cipher& cipher,
                        Position position);

// Decrypts in place, and doing it again undoes that. The value's header must be set.
void toggle_value(Cipher& cipher, ToastValue& value);

} // namespace tde::pg_tde
