// What ends a wait for a key service, or for another writer of a keyring.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <chrono>
#include <string>

namespace tde {

struct CallLimits {
    std::chrono::milliseconds timeout;
    bool (*is_cancelled)();
    // Around each pause, so that the caller can show what it waits for.
    void (*begin_wait)() = [] {};
    void (*end_wait)() = [] {};
};

// The limits of one call, from now on. `callee` names it in errors.
class Deadline {
public:
    using Clock = std::chrono::steady_clock;

    explicit Deadline(const CallLimits& limits)
        : limits_(limits), end_(Clock::now() + limits.timeout)
    {
    }

    // Throws if the call is cancelled, or its time is up.
    void check(const std::string& callee) const;
    // False, at once, if that would take too long. Throws if the call is cancelled.
    [[nodiscard]] bool pause(std::chrono::milliseconds length, const std::string& callee) const;

private:
    void check_cancellation(const std::string& callee) const;

    CallLimits limits_;
    Clock::time_point end_;
};

// Ever longer pauses between the tries of a call.
class Backoff {
public:
    explicit Backoff(const CallLimits& limits) : deadline_(limits) {}

    // False if there is no time for another try.
    [[nodiscard]] bool pause(const std::string& callee, std::chrono::milliseconds at_least = {});

private:
    Deadline deadline_;
    std::chrono::milliseconds next_{50};
};

} // namespace tde
