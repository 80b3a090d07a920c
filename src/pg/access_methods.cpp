#include "tdeoutput/pg/access_methods.hpp"

#include "tdeoutput/pg/no_wait_scan.hpp"

extern "C" {
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
}

namespace tde::pg {
namespace {

struct Catalog {
    int cache;
    Oid relation;
    Oid index;
    AttrNumber oid_column;
};

// A copy of the object's row, or of its last version if it has been dropped. Null if there is none.
HeapTuple copy_row(Catalog catalog, Oid object)
{
    HeapTuple row = SearchSysCacheCopy1(catalog.cache, ObjectIdGetDatum(object));
    if (row == nullptr)
        any_tuple_without_waiting(catalog.relation, catalog.index, SnapshotAny,
                                  {{catalog.oid_column, object}},
                                  [&](HeapTuple version, SysScanDesc) {
                                      row = heap_copytuple(version);
                                      return true;
                                  });
    return row;
}

} // namespace

bool has_handler(Oid method, std::string_view symbol)
{
    HeapTuple method_row =
        method >= FirstNormalObjectId
            ? copy_row({AMOID, AccessMethodRelationId, AmOidIndexId, Anum_pg_am_oid}, method)
            : nullptr;
    if (method_row == nullptr)
        return false;
    HeapTuple handler =
        copy_row({PROCOID, ProcedureRelationId, ProcedureOidIndexId, Anum_pg_proc_oid},
                 reinterpret_cast<Form_pg_am>(GETSTRUCT(method_row))->amhandler);
    heap_freetuple(method_row);
    if (handler == nullptr)
        return false;
    bool is_null = false;
    char* source =
        TextDatumGetCString(SysCacheGetAttr(PROCOID, handler, Anum_pg_proc_prosrc, &is_null));
    const bool is_same = source == symbol;
    pfree(source);
    heap_freetuple(handler);
    return is_same;
}

} // namespace tde::pg
