// For SQL functions that take a table, and may have been granted to others than superusers.
#pragma once

#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "catalog/objectaddress.h"
}

namespace tde::pg {

// The check comes first, so that nobody can queue for a lock on another's table.
inline Relation open_own_table(Oid oid, LOCKMODE lock)
{
    if (!owns_relation(oid))
        aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(oid)),
                       get_rel_name(oid));
    Relation table = try_table_open(oid, lock);
    if (table == nullptr)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", oid));
    return table;
}

} // namespace tde::pg
