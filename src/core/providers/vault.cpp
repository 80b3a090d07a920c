#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/core/providers/key_service.hpp"
#include "tdeoutput/core/providers/vault_message.hpp"

#include <algorithm>

namespace tde {
namespace {

std::string_view without_outer_slashes(std::string_view path)
{
    path.remove_prefix(std::min(path.size(), path.find_first_not_of('/')));
    return path.substr(0, path.find_last_not_of('/') + 1);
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

std::string header(const std::string& name, std::string_view value, const char* what)
{
    if (value.empty())
        throw Error(Cause::not_configured, std::string(what) + " is empty.");
    if (!std::ranges::all_of(value, [](char c) { return c > ' ' && c <= '~'; }))
        throw Error(Cause::not_configured,
                    std::string(what) + " is not one word of printable ASCII characters.");
    return name + ": " + std::string(value);
}

} // namespace

Vault::Vault(std::string url, std::string_view mount, std::string_view token, std::string authority,
             std::string_view name_space, const CallLimits& limits)
    : limits_(limits)
{
    url.erase(url.find_last_not_of('/') + 1);
    if (!url.ends_with("/v1")) // as in the examples of Vault's API
        url += "/v1";
    request_.url = url + escaped_path(without_outer_slashes(mount), Cause::not_configured);
    request_.tls.authority = std::move(authority);
    request_.headers = {header("X-Vault-Token", token, "The Vault token"),
                        "Content-Type: application/json"};
    if (!name_space.empty())
        request_.headers.push_back(header("X-Vault-Namespace", name_space, "The Vault namespace"));
}

std::string Vault::describe() const
{
    return "Vault at " + host_of(request_.url);
}

HttpRequest Vault::request_for(const char* section, std::string_view name) const
{
    HttpRequest request = request_;
    request.url += section + escaped_path(name, Cause::bad_name);
    return request;
}

template <typename Parse>
auto Vault::call(std::string_view name, const HttpRequest& request, const Parse& parse) const
{
    const HttpReply reply = send_http(request, limits_);
    try {
        return parse(reply.status, reply.body.bytes());
    } catch (const Error& error) {
        throw Error(error.cause(), "Asked about key " + in_quotes(name) + ", " + describe() + " " +
                                       error.what() + ".");
    }
}

std::vector<Secret> Vault::fetch(std::string_view name)
{
    std::vector<Secret> keys;
    if (std::optional<Secret> key = call(name, request_for("/data", name), vault::parse_read_reply))
        keys.push_back(std::move(*key));
    return keys;
}

bool Vault::create(std::string_view name, const Secret& key)
{
    const Secret body = vault::create_request(key);
    HttpRequest request = request_for("/data", name);
    request.body = body.bytes();
    return call(name, request, vault::parse_create_reply);
}

bool Vault::destroy(std::string_view name)
{
    const auto exists = [&] {
        return call(name, request_for("/data", name), vault::shows_any_version);
    };
    if (!exists())
        return false;
    HttpRequest request = request_for("/metadata", name);
    request.is_delete = true;
    call(name, request, vault::parse_destroy_reply);
    // A version 1 engine serves our other calls, and reports success for this one too.
    if (exists())
        throw Error(Cause::not_configured,
                    describe() + " still has key " + in_quotes(name) +
                        " after deleting its metadata. The engine may not be KV version 2.");
    return true;
}

namespace {

TextSetting vault_url{"tde_heap.vault_url", "Vault's address.", ""};
TextSetting vault_mount{"tde_heap.vault_mount", "Where Vault's KV version 2 engine is mounted.",
                        "secret"};
TextSetting vault_namespace{"tde_heap.vault_namespace", "Vault's namespace, if any.", ""};
TextSetting token_file{"tde_heap.vault_token_file", "The file with the Vault token.", ""};
TextSetting ca_file{"tde_heap.vault_ca_file", "The authority for Vault's certificate.", ""};
constexpr std::array texts{&vault_url, &vault_mount, &vault_namespace, &token_file, &ca_file};

constexpr std::size_t max_token_file_size = std::size_t{64} << 10;

// Read for each call, so that an agent may renew it.
Secret read_token(const std::string& path)
{
    try {
        Secret content = read_file(path, max_token_file_size);
        if (text_of(content.bytes()).find('\0') != std::string_view::npos)
            throw Error(Cause::not_configured,
                        "Token file " + in_quotes(path) + " is not UTF-8 text. It may be UTF-16.");
        return content;
    } catch (const Error& error) {
        throw Error(Cause::not_configured, error.what());
    }
}

std::unique_ptr<KeySource> connect_as_configured(const CallLimits& limits)
{
    const std::string url = required(vault_url);
    const Secret token = read_token(required(token_file));
    return std::make_unique<Vault>(url, vault_mount.value, trimmed(text_of(token.bytes())),
                                   ca_file.value, vault_namespace.value, limits);
}

} // namespace

extern constexpr ProviderKind vault_provider{
    .type = ProviderType{2},
    .name = "vault",
    .open =
        [](const ServiceAccess& access) {
            return provider_over(vault_provider, connect_as_configured, access);
        },
    .texts = texts,
    .ports = {},
    .secret_file = [] { return token_file.value; },
    .is_service = true};

} // namespace tde
