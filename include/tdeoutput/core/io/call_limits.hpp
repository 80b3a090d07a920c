// What ends a wait for a key service, or for another writer of a keyring.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <chrono>

namespace tde {

struct CallLimits {
    std::chrono::milliseconds timeout;
    bool (*is_cancelled)();
};

} // namespace tde
