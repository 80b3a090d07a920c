// Kinds of setting that several parts define. The variable's first value is the default.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "utils/guc.h"
}

namespace tde::pg {

inline void define_fast_path(const char* name, const char* description, bool* variable)
{
    DefineCustomBoolVariable(name, description, "The stream has the same bytes either way.",
                             variable, *variable, PGC_SUSET, 0, nullptr, nullptr, nullptr);
}

// In kB a second.
inline void define_rate(const char* name, const char* description, int* variable)
{
    DefineCustomIntVariable(name, description, "0 is no limit.", variable, *variable, 0, INT_MAX,
                            PGC_SIGHUP, GUC_UNIT_KB, nullptr, nullptr, nullptr);
}

} // namespace tde::pg
