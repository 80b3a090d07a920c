// Locks on things that are no relations. Each lasts until the transaction ends.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// `database` is InvalidOid for an object of the whole server. Never waits.
inline bool try_lock_object(Oid database, Oid catalog, Oid object, uint16 part, LOCKMODE mode)
{
    LOCKTAG tag;
    SET_LOCKTAG_OBJECT(tag, database, catalog, object, part);
    return LockAcquire(&tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

} // namespace tde::pg
