#include "tdeoutput/pg/access_methods.hpp"

#include "tdeoutput/pg/catalog.hpp"

extern "C" {
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
}

namespace tde::pg {
namespace {

// By its link symbol, which unlike its name never changes.
bool is_our_handler(Oid function)
{
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_proc_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(function));
    Relation catalog = table_open(ProcedureRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, ProcedureOidIndexId, true, SnapshotAny, 1, &key);
    bool is_ours = false;
    for (HeapTuple row = nullptr; !is_ours && (row = systable_getnext(scan)) != nullptr;) {
        bool is_null = false;
        char* symbol = TextDatumGetCString(
            heap_getattr(row, Anum_pg_proc_prosrc, RelationGetDescr(catalog), &is_null));
        is_ours = strcmp(symbol, "tdeoutput_heap_handler") == 0;
        pfree(symbol);
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return is_ours;
}

} // namespace

bool is_tde_heap(Oid method)
{
    return method >= FirstNormalObjectId &&
           any_row<FormData_pg_am>(
               AccessMethodRelationId, AmOidIndexId, SnapshotAny, {{Anum_pg_am_oid, method}},
               [](const FormData_pg_am& row) { return is_our_handler(row.amhandler); });
}

bool is_tde_heap_table(Oid relation)
{
    HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
    if (row == nullptr)
        return false;
    const bool is_ours = is_tde_heap_table(*reinterpret_cast<Form_pg_class>(GETSTRUCT(row)));
    ReleaseSysCache(row);
    return is_ours;
}

} // namespace tde::pg
