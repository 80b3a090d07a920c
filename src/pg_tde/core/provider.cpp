#include "tdeoutput/pg_tde/core/provider.hpp"

#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/core/providers/kmip_client.hpp"
#include "tdeoutput/core/providers/vault_client.hpp"
#include "tdeoutput/pg_tde/core/options.hpp"

#include <algorithm>

namespace tde::pg_tde {
namespace {

constexpr std::size_t max_keyring_size = std::size_t{64} << 20; // over 200,000 keys
constexpr std::size_t max_option_file_size = std::size_t{1} << 20;
constexpr std::size_t used_key_size = sizeof(WrappedKey);

Secret read_indirect_option(const Option& option, const CallLimits& limits)
{
    if (option.kind == Option::file) {
        try {
            return read_file(option.text, max_option_file_size);
        } catch (const Error& error) {
            throw Error(Cause::not_configured, error.what()); // no key is lost with this file
        }
    }
    const std::string& url = option.text;
    HttpReply reply = send_http(
        {.url = url, .tls = {}, .headers = {}, .body = {}, .routes = Routes::any}, limits);
    if (reply.status >= 300)
        throw Error(Cause::service_unavailable, "Asked for an option of a key provider, " +
                                                    host_of(url) + " answered with HTTP status " +
                                                    std::to_string(reply.status) + ".");
    return std::move(reply.body);
}

std::string read_option(const Provider& provider, const char* name, const CallLimits& limits,
                        Presence presence = Presence::required)
{
    const Option option = parse_option(provider, name, presence);
    if (option.kind == Option::value)
        return option.text;
    return std::string(option_value_in(read_indirect_option(option, limits).bytes()));
}

struct Answer {
    std::vector<Secret> keys;
    std::string place;
};

Answer ask_keyring(const std::string& path, std::string_view name)
{
    const Secret keyring = read_file(path, max_keyring_size);
    Answer answer{{}, "keyring " + in_quotes(path)};
    try {
        if (std::optional<Secret> key = find_in_keyring(keyring.bytes(), name))
            answer.keys.push_back(std::move(*key));
    } catch (const Error& error) {
        throw Error(error.cause(),
                    "Keyring " + in_quotes(path) + " is damaged: " + error.what() + ".");
    }
    return answer;
}

Answer ask(const Provider& provider, std::string_view name, const CallLimits& limits)
{
    const auto option = [&](const char* which) { return read_option(provider, which, limits); };
    if (provider.type == Provider::file)
        return ask_keyring(keyring_path(provider, limits), name);
    if (provider.type != Provider::vault && provider.type != Provider::kmip)
        throw Error(Cause::unsupported,
                    "Key provider " + in_quotes(provider.name) + " is of an unknown type.");

    const std::string authority = read_option(provider, "caPath", limits, Presence::optional);
    if (provider.type == Provider::vault) {
        const std::string token = read_option(provider, "token", limits, Presence::optional);
        const HttpRequest request =
            vault_request({option("url"), option("mountPath"), token, authority}, name);
        Answer answer{{}, "Vault at " + host_of(request.url)};
        if (std::optional<Secret> key = vault::ask(name, request, limits, vault::parse_read_reply))
            answer.keys.push_back(std::move(*key));
        return answer;
    }
    const auto [host, port] =
        kmip_address(option("host"), read_option(provider, "port", limits, Presence::optional));
    kmip::Client client(host, port, {authority, option("certPath"), {}}, limits);
    return {client.fetch(name), client.describe()};
}

// pg_tde copies a key from KMIP as a C string, but uses the true key while it has just made it.
void add_truncated_forms(std::vector<Secret>& keys)
{
    for (std::size_t i = 0, count = keys.size(); i < count; ++i) {
        Secret truncated(used_key_size);
        std::ranges::copy(c_string_in(keys[i].bytes().first(used_key_size)),
                          truncated.bytes().begin());
        keys.push_back(std::move(truncated));
    }
}

} // namespace

std::string keyring_path(const Provider& provider, const CallLimits& limits)
{
    return read_option(provider, "path", limits);
}

std::vector<Secret> PrincipalKeys::fetch(const Provider& provider, const std::string& name,
                                         const std::string& source)
{
    const ServiceAccess access = access_();
    SharedKeys* shared = provider.type != Provider::file ? access.shared : nullptr;
    Answer answer;
    if (shared != nullptr)
        for (SharedKey& known : shared->find({source}))
            answer.keys.push_back(std::move(known.key));
    if (answer.keys.empty())
        answer = ask(provider, name, access.limits);

    const std::string subject = "Principal key " + in_quotes(name);
    const std::string place = answer.place + " of key provider " + in_quotes(provider.name);
    if (answer.keys.empty())
        throw Error(Cause::key_missing, subject + " is not in " + place + ".");
    std::erase_if(answer.keys,
                  [](const Secret& key) { return key.bytes().size() < used_key_size; });
    if (answer.keys.empty())
        throw Error(Cause::key_wrong, subject + " in " + place + " has fewer than 16 bytes.");

    if (shared != nullptr && answer.keys.size() == 1)
        shared->put({source}, answer.keys.front());
    if (provider.type == Provider::kmip)
        add_truncated_forms(answer.keys);
    return std::move(answer.keys);
}

const std::vector<Secret>& PrincipalKeys::get(const Provider& provider,
                                              const std::string& versioned_name)
{
    const std::string source =
        "pg_tde " + std::to_string(database_) + " " + provider.options + '\0' + versioned_name;
    if (const auto found = keys_.find(source); found != keys_.end())
        return found->second;
    if (const auto found = failures_.find(source); found != failures_.end())
        throw Error(found->second);
    try {
        return keys_.emplace(source, fetch(provider, versioned_name, source)).first->second;
    } catch (const Error& error) {
        failures_.emplace(source, error);
        throw;
    }
}

void PrincipalKeys::distrust() noexcept
{
    if (SharedKeys* shared = access_().shared)
        for (const auto& [source, forms] : keys_)
            shared->forget(source);
}

} // namespace tde::pg_tde
