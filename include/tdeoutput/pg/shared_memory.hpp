#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

// A piece of shared memory, which its owner describes. Without the preload it comes from the
// server's spare memory, of which there is little.
struct SharedArea {
    // It changes with the layout, since a new library may be loaded without a restart.
    const char* name;
    Size (*size)();
    // In each process that does not inherit the address.
    void (*adopt)(void* memory);
    // After that, and only once. Null if all zeros will do.
    void (*initialize)();
};

void attach(const SharedArea& area);

} // namespace tde::pg
