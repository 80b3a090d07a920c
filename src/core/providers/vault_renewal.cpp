#include "tdeoutput/core/providers/vault_renewal.hpp"

#include "tdeoutput/core/providers/vault_client.hpp"

#include <algorithm>
#include <utility>

namespace tde::vault {

using namespace std::chrono_literals;

void TokenRenewal::begin_if_due(const CallLimits& limits)
{
    const Client client(Place::configured(), limits);
    if (const std::string subject = client.locator(); subject != subject_) {
        subject_ = subject;
        due_ = {};
        longest_lease_ = {};
        next_pause_ = 1s;
        is_renewable_ = true;
        has_complained_ = false;
    }
    if (Deadline::Clock::now() < due_)
        return;
    HttpRequest request =
        client.request_for(is_renewable_ ? "/auth/token/renew-self" : "/auth/token/lookup-self");
    if (is_renewable_)
        request.body = bytes_of("{}");
    call_.emplace(request, limits);
}

// Throws if there is anything to complain of.
std::string TokenRenewal::hear(const HttpReply& reply)
{
    std::optional<std::chrono::seconds> lease;
    try {
        const auto parse = is_renewable_ ? parse_renewal_reply : parse_token_reply;
        lease = parse(reply.status, reply.body.bytes());
    } catch (const Error& error) {
        throw Error(error.cause(), "Vault " + std::string(error.what()) + ".");
    }
    if (!lease && std::exchange(is_renewable_, false))
        return {}; // the next step asks whether it expires
    // After a third, two more chances are left.
    due_ = Deadline::Clock::now() + std::min<std::chrono::milliseconds>(lease.value_or(3h), 3h) / 3;
    next_pause_ = 1s;
    longest_lease_ = std::max(longest_lease_, lease.value_or(0s));
    const bool is_running_out = lease && *lease < longest_lease_ / 2;
    if (std::exchange(has_complained_, is_running_out) || !is_running_out)
        return {};
    return "It reaches its maximum lifetime in " + std::to_string(lease->count()) + " seconds.";
}

std::string TokenRenewal::step(const CallLimits& limits)
{
    if (!has_url_and_token()) {
        call_.reset();
        return {};
    }
    try {
        if (!call_)
            begin_if_due(limits);
        const std::optional<HttpReply> reply = call_ ? call_->poll() : std::nullopt;
        if (!reply)
            return {};
        call_.reset();
        return hear(*reply);
    } catch (const Error& error) {
        call_.reset();
        // Each refusal is a line in an audit log, and a new token is tried at once anyway.
        due_ =
            Deadline::Clock::now() + (error.cause() == Cause::service_refused ? 60s : next_pause_);
        const std::chrono::seconds longest_pause = longest_lease_ > 0s ? longest_lease_ / 10 : 10s;
        next_pause_ = std::min(2 * next_pause_, std::clamp(longest_pause, 1s, 60s));
        return std::exchange(has_complained_, true) ? "" : error.what();
    }
}

} // namespace tde::vault
