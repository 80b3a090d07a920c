// What ends a wait for a key service, or for another writer of a keyring.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <chrono>

namespace tde {

struct CallLimits {
    std::chrono::milliseconds timeout;
    bool (*is_cancelled)();
    // Around each pause, so that the caller can show what it waits for.
    void (*begin_wait)() = [] {};
    void (*end_wait)() = [] {};
};

} // namespace tde
