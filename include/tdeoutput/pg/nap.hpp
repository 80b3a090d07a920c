#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "storage/latch.h"
}

namespace tde::pg {

// Sleeps that long, or until the process is woken, and then serves interrupts.
inline void nap(long milliseconds)
{
    WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
              PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
}

} // namespace tde::pg
