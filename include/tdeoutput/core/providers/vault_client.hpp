// Calls to Vault.
#pragma once

#include "tdeoutput/core/providers/key_source.hpp"
#include "tdeoutput/core/providers/vault_message.hpp"
#include "tdeoutput/core/providers/vault_place.hpp"

#include <functional>

namespace tde::vault {

// An empty token is left out, for an agent that adds its own.
std::vector<std::string> headers_for(std::string_view token, std::string_view name_space);

// Tries again, within the time limit, while Vault asks for patience.
HttpReply send(const HttpRequest& request, const CallLimits& limits);

// `parse` is one of vault_message.hpp, whose errors get their subject here.
template <typename Parse>
auto ask(std::string_view name, const HttpRequest& request, const CallLimits& limits,
         const Parse& parse)
{
    const HttpReply reply = send(request, limits);
    const auto sentence = [&](const Error& error) {
        return "Asked about key " + in_quotes(name) + ", Vault at " + host_of(request.url) + " " +
               error.what() + ".";
    };
    try {
        return parse(reply.status, reply.body.bytes());
    } catch (const NoEngine& error) {
        throw NoEngine(sentence(error));
    } catch (const Error& error) {
        throw Error(error.cause(), sentence(error));
    }
}

class Client {
public:
    Client(Place place, const CallLimits& limits);

    [[nodiscard]] const Place& place() const noexcept { return place_; }
    [[nodiscard]] std::string describe() const;
    [[nodiscard]] std::string locator(std::string ciphertext = {}) const;

    // For a path that is escaped, and starts with a slash.
    [[nodiscard]] HttpRequest request_for(const std::string& path) const;
    // For <mount>/<section>/<name>.
    [[nodiscard]] HttpRequest request_for(const char* section, std::string_view name) const;

    template <typename Parse>
    auto ask(std::string_view name, const HttpRequest& request, const Parse& parse) const
    {
        try {
            return vault::ask(name, request, limits_, parse);
        } catch (const Error& error) {
            if (error.cause() != Cause::service_refused || !place_.token_file.empty())
                throw;
            throw Error(error.cause(),
                        std::string(error.what()) + " tde_heap.vault_token_file is not set.");
        }
    }

    // Any token that may use a mount may ask this.
    [[nodiscard]] std::optional<Mount> look_up_mount(std::string_view name) const;

private:
    Place place_;
    CallLimits limits_;
    std::string token_digest_;
    std::vector<std::string> headers_;
};

// With a slash before each part. Throws `cause` if it would lead elsewhere.
std::string escaped_path(std::string_view path, Cause cause);

// Tries the places of a record in turn, as long as Vault answers that one will not do.
SourceKey search_places(const KeyRecord& record, const CallLimits& limits,
                        const std::function<SourceKey(const Client&)>& look);

} // namespace tde::vault
