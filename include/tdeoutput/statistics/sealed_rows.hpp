// A sealed row of statistics is a valid row without values, which carries the real one in an
// envelope. So rollback, standbys and the dropping of its subject need no code. See
// docs/formats.md.
#pragma once

#include "tdeoutput/statistics/catalog_rows.hpp"
#include "tdeoutput/statistics/statistics_key.hpp"

namespace tde::statistics {

// Of the first slot, whose value is the envelope. The server leaves 10000 to 30000 to private use.
// tdeoutput.check() knows this number too.
inline constexpr int16 sealed_kind = 21604;

bool is_sealed(Row row);
bool has_plain_values(Row row);

// Whether it was drawn from the rows of an encrypted table, as the tables are now.
bool must_be_sealed(Oid table, bool is_inherited);

Row seal(Row real, KeyId key);

// Nothing unless it is sealed, authentic, and its key can be had.
std::optional<Row> open(Row stored);

// What stays readable: null fractions, widths, distinct counts, correlations and dependencies.
Row without_values(Row row);

} // namespace tde::statistics
