// Values that went into the catalogs before they were sealed: under release 1.0, or before a
// table's conversion. Replacing a row leaves its bytes in the file, where nothing tells whose they
// were. So a mark says that there may be some, until tde_heap.scrub_statistics() has run.
//
// The mark is a row of pg_statistic, for a column that the key store lacks. Like the bytes, it
// reaches standbys and copies of the database, and neither dumps nor pg_upgrade.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"
#include "tdeoutput/statistics/catalog_rows.hpp"

namespace tde::statistics {

bool catalogs_may_hold_values();
bool is_mark(Row row);

// The row of an encrypted table is about to be replaced by this one.
void mark_if_old_row_is_plain(Row replacement);

// For a table that this transaction has just made an encrypted one.
void seal_converted(Oid table);
void seal_after_conversion(Node* statement, pg::RunCommand run);

// While the mark stands, the files that VACUUM FULL replaces are overwritten too.
void watch_catalog_rewrites(XactEvent event);

} // namespace tde::statistics
