#include "tdeoutput/pg/access_methods.hpp"

#include "tdeoutput/pg/no_wait_scan.hpp"

extern "C" {
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
}

namespace tde::pg {

// Not through the catalog caches, which forget what is dropped and wait for locks.
Oid handler_of(Oid method)
{
    Oid handler = InvalidOid;
    any_row_without_waiting<FormData_pg_am>(AccessMethodRelationId, AmOidIndexId, SnapshotAny,
                                            {{Anum_pg_am_oid, method}},
                                            [&](const FormData_pg_am& row) {
                                                handler = row.amhandler;
                                                return true;
                                            });
    return handler;
}

bool has_handler(Oid method, std::string_view symbol)
{
    const auto has_symbol = [&](HeapTuple function, SysScanDesc scan) {
        bool is_null = false;
        char* source = TextDatumGetCString(heap_getattr(
            function, Anum_pg_proc_prosrc, RelationGetDescr(scan->heap_rel), &is_null));
        const bool is_same = source == symbol;
        pfree(source);
        return is_same;
    };
    return method >= FirstNormalObjectId &&
           any_tuple_without_waiting(ProcedureRelationId, ProcedureOidIndexId, SnapshotAny,
                                     {{Anum_pg_proc_oid, handler_of(method)}}, has_symbol);
}

} // namespace tde::pg
