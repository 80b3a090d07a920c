#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// Calls `clean_up` after `body`, also if that raises an error. Unlike PG_FINALLY, it has no local
// variable that a longjmp could clobber.
template <typename Body, typename CleanUp>
void run_finally(const Body& body, const CleanUp& clean_up)
{
    PG_TRY();
    {
        body();
    }
    PG_CATCH();
    {
        clean_up();
        PG_RE_THROW();
    }
    PG_END_TRY();
    clean_up();
}

} // namespace tde::pg
