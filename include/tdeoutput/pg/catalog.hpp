// Reading rows of the system catalogs.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

struct OidEquals {
    AttrNumber column;
    Oid value;
};

inline void set_scan_keys(std::array<ScanKeyData, 2>& keys,
                          std::initializer_list<OidEquals> conditions)
{
    for (ScanKeyData* key = keys.data(); const auto& [column, value] : conditions)
        ScanKeyInit(key++, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
}

// True as soon as a row that meets the conditions, at most two, passes the test. `index` may be
// InvalidOid, and a null `snapshot` is the usual one for catalogs.
template <typename Row, typename Test>
bool any_row(Oid catalog, Oid index, Snapshot snapshot, std::initializer_list<OidEquals> conditions,
             const Test& test)
{
    std::array<ScanKeyData, 2> keys;
    set_scan_keys(keys, conditions);
    Relation relation = table_open(catalog, AccessShareLock);
    SysScanDesc scan = systable_beginscan(relation, index, OidIsValid(index), snapshot,
                                          static_cast<int>(conditions.size()), keys.data());
    bool passes = false;
    for (HeapTuple tuple = nullptr; !passes && (tuple = systable_getnext(scan)) != nullptr;)
        passes = test(*reinterpret_cast<const Row*>(GETSTRUCT(tuple)));
    systable_endscan(scan);
    table_close(relation, AccessShareLock);
    return passes;
}

template <typename Test>
bool any_relation(std::initializer_list<OidEquals> conditions, const Test& test,
                  Snapshot snapshot = nullptr)
{
    return any_row<FormData_pg_class>(RelationRelationId, InvalidOid, snapshot, conditions, test);
}

// Its fixed part. Nothing if there is no such relation.
inline std::optional<FormData_pg_class> class_row(Oid relation)
{
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
    if (tuple == nullptr)
        return std::nullopt;
    FormData_pg_class row{};
    memcpy(&row, GETSTRUCT(tuple), CLASS_TUPLE_SIZE);
    ReleaseSysCache(tuple);
    return row;
}

// InvalidOid if there is no such relation.
inline Oid class_field(Oid relation, Oid FormData_pg_class::* field)
{
    return class_row(relation).value_or(FormData_pg_class{}).*field;
}

} // namespace tde::pg
