#include "tdeoutput/core/providers/vault_client.hpp"

#include <algorithm>

namespace tde::vault {
namespace {

std::string header(const std::string& name, std::string_view value, const char* what)
{
    if (!std::ranges::all_of(value, [](char c) { return c > ' ' && c <= '~'; }))
        throw Error(Cause::not_configured,
                    std::string(what) + " is not one word of printable ASCII characters.");
    return name + ": " + std::string(value);
}

bool says_lost(const Error& error)
{
    return error.cause() == Cause::key_missing || error.cause() == Cause::key_wrong;
}

bool lacks_engine(const Error& error)
{
    return dynamic_cast<const NoEngine*>(&error) != nullptr;
}

// Of the failures at several places, the weightiest gives the cause. A place that gave no answer
// may have the key, which must not look lost.
int weight_of(const Error& error)
{
    if (lacks_engine(error))
        return 0;
    return says_lost(error) ? 1 : 2;
}

} // namespace

std::vector<std::string> headers_for(std::string_view token, std::string_view name_space)
{
    // An agent with require_request_header wants the first.
    std::vector<std::string> headers{"X-Vault-Request: true", "Content-Type: application/json"};
    if (!token.empty())
        headers.push_back(header("X-Vault-Token", token, "The Vault token"));
    if (!name_space.empty())
        headers.push_back(header("X-Vault-Namespace", name_space, "The Vault namespace"));
    return headers;
}

HttpReply send(const HttpRequest& request, const CallLimits& limits)
{
    constexpr std::chrono::seconds longest_pause = std::chrono::hours(1);
    for (Backoff backoff(limits);;) {
        HttpReply reply = send_http(request, limits);
        if (!asks_for_patience(reply.status, reply.body.bytes()) ||
            !backoff.pause(host_of(request.url), std::clamp(reply.retry_after, {}, longest_pause)))
            return reply;
    }
}

// Vault resolves dots and doubled slashes after unescaping, so those would name another path.
std::string escaped_path(std::string_view path, Cause cause)
{
    std::string escaped;
    for (std::size_t start = 0; start <= path.size();) {
        const std::string_view part = path.substr(start, path.find('/', start) - start);
        if (part.empty() || part == "." || part == "..")
            throw Error(cause, "In Vault, no part of " + in_quotes(path) +
                                   " between slashes can be empty, \".\" or \"..\".");
        escaped += "/" + escape_for_url(part);
        start += part.size() + 1;
    }
    return escaped;
}

Client::Client(Place place, const CallLimits& limits) : place_(std::move(place)), limits_(limits)
{
    require_private_route(place_.url);
    const Secret token = place_.read_token();
    token_digest_ = digest_of_token(token);
    headers_ = headers_for(text_of(token.bytes()), place_.name_space);
}

std::string Client::describe() const
{
    return "Vault at " + host_of(place_.url) + ", mount " + in_quotes(place_.mount);
}

std::string Client::locator(std::string ciphertext) const
{
    return Locator{place_, token_digest_, std::move(ciphertext)}.text();
}

HttpRequest Client::request_for(const std::string& path) const
{
    return {place_.url + path, place_.tls, headers_, {}};
}

HttpRequest Client::request_for(const char* section, std::string_view name) const
{
    return request_for(escaped_path(place_.mount, Cause::not_configured) + "/" + section +
                       escaped_path(name, Cause::bad_name));
}

std::optional<Mount> Client::look_up_mount(std::string_view name) const
{
    return ask(
        name,
        request_for("/sys/internal/ui/mounts" + escaped_path(place_.mount, Cause::not_configured)),
        parse_mount_reply);
}

SourceKey search_places(const KeyRecord& record, const CallLimits& limits,
                        const std::function<SourceKey(const Client&)>& look)
{
    const Place configured = Place::configured();
    const std::optional<Locator> recorded = Locator::parse(record.locator());
    std::string details;
    Cause cause = Cause::key_missing;
    int weight = -1;
    for (const Place& place : places_to_try(configured, recorded)) {
        try {
            const Client client(place, limits);
            SourceKey found = look(client);
            if (found.concern.empty() && place.url != configured.url)
                found.concern = key_in(record.principal_name(), client.describe()) +
                                ", is not at tde_heap.vault_url. Move it while that Vault lasts.";
            if (found.concern.empty() && recorded && place.mount != recorded->place.mount)
                found.concern = key_in(record.principal_name(), client.describe()) +
                                ", was set at another mount. Set it again before a move.";
            return found;
        } catch (const Error& error) {
            if (error.cause() == Cause::cancelled)
                throw;
            details += (details.empty() ? "" : " ") + std::string(error.what());
            if (weight_of(error) > weight) {
                weight = weight_of(error);
                cause = error.cause();
            }
            if (!says_lost(error) && !lacks_engine(error) && error.cause() != Cause::key_deleted &&
                error.cause() != Cause::service_refused)
                break;
        }
    }
    throw Error(cause, details);
}

} // namespace tde::vault
