// Turns the core's failures into the server's errors.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// Reports "<what>: <cause>" with the cause's SQLSTATE, its detail, and `remedy` or the usual one.
void report(int level, const Failure& failure, const char* what, const char* remedy = nullptr);
[[noreturn]] void raise(const Failure& failure, const char* what);

int sqlstate_of(Cause cause);
const char* usual_remedy(Cause cause);

// Runs core code, and raises its failure once its frames are gone.
template <typename Body>
void run_core(const char* what, const Body& body)
{
    Failure failure;
    if (!attempt(failure, body)) [[unlikely]]
        raise(failure, what);
}

const char* qualified_name(Relation relation);

} // namespace tde::pg
