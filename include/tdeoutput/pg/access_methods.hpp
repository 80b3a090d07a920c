#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// True for tde_heap and for every other access method with its handler, even if this transaction
// has dropped them.
bool is_tde_heap(Oid method);

// A table or materialized view whose rows tde_heap seals.
inline bool is_tde_heap_table(const FormData_pg_class& relation)
{
    return (relation.relkind == RELKIND_RELATION || relation.relkind == RELKIND_MATVIEW) &&
           is_tde_heap(relation.relam);
}

// The same, and false if there is no such relation.
bool is_tde_heap_table(Oid relation);

} // namespace tde::pg
