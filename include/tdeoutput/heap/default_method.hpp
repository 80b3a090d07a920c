// Keeps default_table_access_method from encrypting an extension's own tables, and from falling
// back to heap where tde_heap was asked for.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::heap {

void guard_default_method();

template <typename Run>
void run_with_default_method(const char* method, const Run& run)
{
    const int level = NewGUCNestLevel(); // an error undoes it too
    set_config_option("default_table_access_method", method, PGC_USERSET, PGC_S_SESSION,
                      GUC_ACTION_SAVE, true, 0, false);
    run();
    AtEOXact_GUC(false, level);
}

} // namespace tde::heap
