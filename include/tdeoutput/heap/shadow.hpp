// A stand-in for a table, under which heap's routines store sealed rows without looking inside.
//
// It has no columns, so heap's toaster finds nothing to do. Its index bitmaps and replica identity
// carry our verdicts about the plaintext, from which heap picks the lock mode, decides on HOT and
// logs the old row. Never start a scan on one: resource owners would remember it.
#pragma once

#include "tdeoutput/heap/direct_writes.hpp"
#include "tdeoutput/pg/compat.hpp"

namespace tde::heap {

class Shadow {
public:
    // The one for single writes. Being static, it stays valid for the storage manager after an
    // error, so a row costs no PG_TRY. heap's write routines never call back into us.
    static Shadow& for_write();

    Relation cast(Relation table, bool logs_old_row = false, pg::ChangedColumns changed = {});
    // Hands the storage back to the table.
    void dismiss();

    static TupleDesc no_columns();

private:
    RelationData relation_;
    FormData_pg_class form_;
    StdRdOptions options_;
    Relation table_;
    OwnWrites writes_;
};

} // namespace tde::heap
