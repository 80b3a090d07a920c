// Whether a relation is ours. It goes by the handler of its access method, so aliases count.
#pragma once

#include "tdeoutput/pg/access_methods.hpp"

namespace tde::keys {

inline bool is_tde_heap(Oid method)
{
    return pg::has_handler(method, "tdeoutput_heap_handler");
}

inline bool is_tde_heap_table(const FormData_pg_class& relation)
{
    return pg::has_own_rows(relation) && is_tde_heap(relation.relam);
}

// False if there is no such relation.
inline bool is_tde_heap_table(Oid relation)
{
    const std::optional<FormData_pg_class> row = pg::class_row(relation);
    return row && is_tde_heap_table(*row);
}

} // namespace tde::keys
