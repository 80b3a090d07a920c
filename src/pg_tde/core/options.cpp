#include "tdeoutput/pg_tde/core/options.hpp"

#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/providers/vault_client.hpp"

#include <netdb.h>
#include <nlohmann/json.hpp>

namespace tde::pg_tde {

Option parse_option(const Provider& provider, const char* name, Presence presence)
{
    using nlohmann::json;
    try {
        const json option = json::parse(provider.options).value(name, json());
        if (option.is_null() && presence == Presence::optional)
            return {};
        if (option.is_number() || option.is_boolean())
            return {Option::value, option.dump()};
        if (!option.is_object())
            return {Option::value, option.get<std::string>()};
        if (option.at("type") == "file")
            return {Option::file, option.at("path").get<std::string>()};
        return {Option::url, option.at("url").get<std::string>()};
    } catch (const json::exception&) {
        // The library's message quotes the options, which may hold a token.
        throw Error(Cause::source_damaged, "The options of key provider " +
                                               in_quotes(provider.name) + " have no valid " +
                                               in_quotes(name) + ".");
    }
}

std::string_view option_value_in(ConstBytes content)
{
    constexpr std::size_t max_size = 1024;
    const std::string_view value = c_string_in(content).substr(0, max_size);
    return value.substr(0, value.find_first_of(" \t\r\n"));
}

HttpRequest vault_request(const VaultOptions& options, std::string_view name)
{
    // pg_tde escapes nothing, so "%20" is a space. Newer libcurls refuse a space that is bare, and
    // newer Vaults a doubled slash, where older ones redirected.
    std::string url = options.url.substr(0, options.url.find_last_not_of('/') + 1);
    for (const char c : "/v1/" + options.mount + "/data/" + std::string(name))
        if (c != '/' || !url.ends_with('/'))
            url += c > ' ' && c <= '~' ? std::string(1, c) : escape_for_url({&c, 1});
    return {.url = url,
            .tls = {options.authority, {}, {}, /*keeps_system_folder=*/true},
            .headers = vault::headers_for(trimmed(options.token), {}),
            .body = {},
            .routes = Routes::any};
}

std::pair<std::string, std::string> kmip_address(std::string host, std::string port)
{
    if (const std::size_t colon = host.rfind(':');
        colon != std::string::npos && colon > 0 &&
        (host.find(':') == colon || host[colon - 1] == ']')) {
        if (port.empty())
            port = host.substr(colon + 1);
        host.erase(colon);
    }
    if (port.find_first_not_of("0123456789") != std::string::npos)
        if (const servent* service = getservbyname(port.c_str(), "tcp"))
            port = std::to_string(ntohs(service->s_port));
    return {std::move(host), std::move(port)};
}

} // namespace tde::pg_tde
