// Whether a relation is ours. It goes by the handler of its access method, so aliases count.
#pragma once

#include "tdeoutput/pg/catalog.hpp"

namespace tde::pg {

Oid handler_of(Oid method);

// True if the access method's handler has that link symbol, which unlike the names of either never
// changes. It still answers for a method that this transaction has dropped.
bool has_handler(Oid method, std::string_view symbol);

inline bool is_tde_heap(Oid method)
{
    return has_handler(method, "tdeoutput_heap_handler");
}

// Neither a TOAST table, whose rows are ordinary, nor a partitioned one, which has none.
inline bool has_own_rows(const FormData_pg_class& relation)
{
    return relation.relkind == RELKIND_RELATION || relation.relkind == RELKIND_MATVIEW;
}

inline bool is_tde_heap_table(const FormData_pg_class& relation)
{
    return has_own_rows(relation) && is_tde_heap(relation.relam);
}

// False if there is no such relation.
inline bool is_tde_heap_table(Oid relation)
{
    const std::optional<FormData_pg_class> row = class_row(relation);
    return row && is_tde_heap_table(*row);
}

} // namespace tde::pg
