#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

inline bool is_preloaded = false;

inline void require_preloaded()
{
    if (!is_preloaded)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("tde_heap needs the library tdeoutput to be preloaded"),
                errhint("Add tdeoutput to shared_preload_libraries, and restart the server."));
}

} // namespace tde::pg
