#include "tdeoutput/pg/current_catalog.hpp"

#include "tdeoutput/pg/no_wait_scan.hpp"

extern "C" {
#include "catalog/pg_auth_members.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
}

namespace tde::pg {
namespace {

struct Lookup {
    Oid catalog;
    Oid index;
    AttrNumber column; // the index's first, an OID
};

constexpr Lookup class_by_oid{RelationRelationId, ClassOidIndexId, Anum_pg_class_oid};
constexpr Lookup index_by_oid{IndexRelationId, IndexRelidIndexId, Anum_pg_index_indexrelid};
constexpr Lookup role_by_oid{AuthIdRelationId, AuthIdOidIndexId, Anum_pg_authid_oid};
constexpr Lookup grants_by_member{AuthMemRelationId, AuthMemMemRoleIndexId,
                                  Anum_pg_auth_members_member};

// True as soon as a row passes the test.
template <typename Row, typename Test>
bool any_current_row(Oid catalog, Oid index, std::initializer_list<OidEquals> conditions,
                     const Test& test)
{
    Snapshot snapshot = RegisterSnapshot(GetNonHistoricCatalogSnapshot(catalog));
    const bool passes = any_row_without_waiting<Row>(catalog, index, snapshot, conditions, test);
    UnregisterSnapshot(snapshot);
    return passes;
}

template <typename Row, typename Test>
bool any_current_row(Lookup lookup, Oid key, const Test& test)
{
    return any_current_row<Row>(lookup.catalog, lookup.index, {{lookup.column, key}}, test);
}

} // namespace

bool still_uses_file(Oid relation, Oid file_number)
{
    return any_current_row<FormData_pg_class>(
        class_by_oid, relation,
        [&](const FormData_pg_class& row) { return row.relfilenode == file_number; });
}

bool index_is_still_valid(Oid index)
{
    return any_current_row<FormData_pg_index>(
        index_by_oid, index, [](const FormData_pg_index& row) { return row.indisvalid; });
}

bool is_now_superuser_or_member(Oid user, const char* role_name)
{
    List* roles = list_make1_oid(user); // and those that it is a member of, as they turn up
    for (int i = 0; i < list_length(roles); ++i) {
        const Oid role = list_nth_oid(roles, i);
        if (any_current_row<FormData_pg_authid>(
                role_by_oid, role, [&](const FormData_pg_authid& row) {
                    return (role == user && row.rolsuper) ||
                           strcmp(NameStr(row.rolname), role_name) == 0;
                }))
            return true;
        any_current_row<FormData_pg_auth_members>(
            grants_by_member, role, [&](const FormData_pg_auth_members& row) {
                roles = list_append_unique_oid(roles, row.roleid);
                return false;
            });
    }
    return false;
}

bool role_exists_now(const char* name)
{
    return any_current_row<FormData_pg_authid>(
        AuthIdRelationId, InvalidOid, {},
        [&](const FormData_pg_authid& row) { return strcmp(NameStr(row.rolname), name) == 0; });
}

const char* current_role_name(Oid role)
{
    const char* name = psprintf("%u", role); // if it has been dropped
    any_current_row<FormData_pg_authid>(role_by_oid, role, [&](const FormData_pg_authid& row) {
        name = pstrdup(NameStr(row.rolname));
        return true;
    });
    return name;
}

} // namespace tde::pg
