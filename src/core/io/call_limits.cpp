#include "tdeoutput/core/io/call_limits.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/crypto/secret.hpp"

#include <algorithm>
#include <thread>

namespace tde {

using namespace std::chrono_literals;

void Deadline::check_cancellation(const std::string& callee) const
{
    if (limits_.is_cancelled())
        throw Error(Cause::cancelled, "The call to " + callee + " was cancelled.");
}

void Deadline::check(const std::string& callee) const
{
    check_cancellation(callee);
    if (Clock::now() >= end_)
        throw Error(Cause::service_unavailable,
                    "The call to " + callee + " failed: it did not answer within " +
                        std::to_string(limits_.timeout.count()) + " ms.");
}

bool Deadline::pause(std::chrono::milliseconds length, const std::string& callee) const
{
    const Clock::time_point until = Clock::now() + length;
    if (until >= end_)
        return false;
    while (Clock::now() < until) {
        check_cancellation(callee);
        limits_.begin_wait();
        std::this_thread::sleep_until(std::min(until, Clock::now() + 50ms));
        limits_.end_wait();
    }
    return true;
}

bool Backoff::pause(const std::string& callee, std::chrono::milliseconds at_least)
{
    // Callers that were turned away together must not all come back together.
    std::uint8_t chance = 0;
    fill_random({&chance, 1});
    const std::chrono::milliseconds length = std::max(next_, at_least) + next_ * chance / 512;
    next_ = std::min(2 * next_, 1000ms);
    return deadline_.pause(length, callee);
}

} // namespace tde
