#include "tdeoutput/statistics/ancestors.hpp"

#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "catalog/pg_inherits.h"
}

namespace tde::statistics {

List* table_and_ancestors(Oid table)
{
    List* tables = lappend_oid(NIL, table);
    for (int i = 0; i < list_length(tables); ++i)
        pg::any_row<FormData_pg_inherits>(InheritsRelationId, InheritsRelidSeqnoIndexId, nullptr,
                                          {{Anum_pg_inherits_inhrelid, list_nth_oid(tables, i)}},
                                          [&](const FormData_pg_inherits& row) {
                                              tables =
                                                  list_append_unique_oid(tables, row.inhparent);
                                              return false;
                                          });
    return tables;
}

List* targets_of_command(Oid table, LOCKMODE lock)
{
    List* targets = NIL;
    const List* candidates = table_and_ancestors(table);
    const ListCell* cell = nullptr;
    foreach (cell, candidates) {
        if (!pg::has_locked(lfirst_oid(cell), lock))
            continue;
        Relation candidate = table_open(lfirst_oid(cell), NoLock);
        if (candidate->rd_refcnt > 1)
            targets = lappend_oid(targets, lfirst_oid(cell));
        table_close(candidate, NoLock);
    }
    return targets;
}

} // namespace tde::statistics
