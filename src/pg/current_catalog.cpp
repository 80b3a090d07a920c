#include "tdeoutput/pg/current_catalog.hpp"

extern "C" {
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
}

namespace tde::pg {
namespace {

// False if there is no such row. The first column of the catalog must be the index's key.
template <typename Row, typename Test>
bool current_row_passes(Oid catalog, Oid index, Oid key, const Test& test)
{
    ScanKeyData scan_key;
    ScanKeyInit(&scan_key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(key));
    Relation relation = table_open(catalog, AccessShareLock);
    Snapshot snapshot = RegisterSnapshot(GetNonHistoricCatalogSnapshot(catalog));
    SysScanDesc scan = systable_beginscan(relation, index, true, snapshot, 1, &scan_key);
    HeapTuple tuple = systable_getnext(scan);
    const bool passes = tuple != nullptr && test(*reinterpret_cast<const Row*>(GETSTRUCT(tuple)));
    systable_endscan(scan);
    UnregisterSnapshot(snapshot);
    table_close(relation, AccessShareLock);
    return passes;
}

} // namespace

bool still_uses_file(Oid relation, Oid file_number)
{
    return current_row_passes<FormData_pg_class>(
        RelationRelationId, ClassOidIndexId, relation,
        [&](const FormData_pg_class& row) { return row.relfilenode == file_number; });
}

bool index_is_still_valid(Oid index)
{
    return current_row_passes<FormData_pg_index>(
        IndexRelationId, IndexRelidIndexId, index,
        [](const FormData_pg_index& row) { return row.indisvalid; });
}

} // namespace tde::pg
