// Keeps the configured Vault token alive. Keys are cached, so nothing else would use the token
// until the next restart, and it would have expired by then.
#pragma once

#include "tdeoutput/core/io/network.hpp"

namespace tde::vault {

class TokenRenewal {
public:
    // Never waits. Call it every second, and sooner while it is calling. Returns what an operator
    // should hear, once, or else nothing.
    std::string step(const CallLimits& limits);

    [[nodiscard]] bool is_calling() const noexcept { return call_.has_value(); }

private:
    void begin_if_due(const CallLimits& limits);
    std::string hear(const HttpReply& reply);

    std::optional<HttpCall> call_;
    std::string subject_; // the address and the token that the rest is about
    Deadline::Clock::time_point due_;
    std::chrono::seconds longest_lease_{};
    std::chrono::seconds next_pause_{1}; // after a failure
    bool is_renewable_ = true;           // if not, we only watch it run out
    bool has_complained_ = false;
};

} // namespace tde::vault
