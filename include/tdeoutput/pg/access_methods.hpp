#pragma once

#include "tdeoutput/pg/catalog.hpp"

namespace tde::pg {

Oid handler_of(Oid method);

// True if the access method's handler has that link symbol, which unlike the names of either never
// changes. It still answers for a method that this transaction has dropped.
bool has_handler(Oid method, std::string_view symbol);

// Neither a TOAST table, whose rows are ordinary, nor a partitioned one, which has none.
inline bool has_own_rows(const FormData_pg_class& relation)
{
    return relation.relkind == RELKIND_RELATION || relation.relkind == RELKIND_MATVIEW;
}

} // namespace tde::pg
