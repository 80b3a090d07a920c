// Turns the core's failures into the server's errors.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// Reports "<what>: <cause>" with the cause's SQLSTATE, its detail, and `remedy` or the usual one.
void report(int level, const Failure& failure, const char* what, const char* remedy = nullptr);
[[noreturn]] void raise(const Failure& failure, const char* what);

int sqlstate_of(Cause cause);
const char* describe(Cause cause);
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

// In quotes and in ASCII, since a path need not be text in the database's encoding.
const char* printable_path(const char* path);

// As many whole characters as fit before a NUL. `field` is all zeros.
void copy_clipped(const char* text, std::span<char> field);

} // namespace tde::pg
