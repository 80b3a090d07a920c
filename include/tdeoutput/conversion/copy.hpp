// The relation that a table's rows are copied to. It is committed, so that no transaction need last
// and a crash leaves something to drop. As a materialized view in pg_toast that is marked as a
// rewrite, it is in no publication, dump or stream. It depends on nothing of the table's, and so
// stands in the way of no DDL. Its indexes check nothing, because it shows no one moment of the
// table until the swap.
#pragma once

#include "tdeoutput/conversion/queue.hpp"

namespace tde::conversion {

inline constexpr const char* copy_prefix = "tde_heap_copy_"; // its original's OID follows

// The copy of a table or of an index, or InvalidOid.
Oid copy_of(Oid original);

// All of them, whatever a concurrent command has left them as.
List* indexes_of(Oid table);

// Not so for one that a concurrent build has left behind, perhaps because it cannot be built.
bool is_maintained(Oid index);

// Its indexes are empty, and not maintained.
Oid create_copy(Relation table, Target target);

// Marks its pages all-visible, which index-only scans need.
void vacuum_copy(Oid copy);

// An index is built in the file that it has, since a crash would orphan a new one. Emptying that
// takes the strongest lock, which must not last for the build.
void empty_index(Oid index);
void build_index(Oid copy, Oid index);

// Its files are overwritten if they are plain. Nothing happens if the table has no copy.
void drop_copy_of(Oid table);

// All that the copy relies on, as bytes to compare. The caller has locked both.
std::string_view describe_definition(Relation table, Relation copy);

} // namespace tde::conversion
