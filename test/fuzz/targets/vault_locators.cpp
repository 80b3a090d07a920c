// Where a key record says that its key lies in Vault. No call is made.

#include "../target.hpp"
#include "tdeoutput/core/providers/vault_client.hpp"

namespace tde::fuzz {

std::vector<Seed> seeds()
{
    const auto seed = [](const char* url) {
        const vault::Locator locator{
            {url, "a/b", "team", "token", {"ca", "", ""}}, "7", "vault:v1:"};
        return Seed().rest(bytes_of(locator.text()));
    };
    return {seed("https://vault.example.com:8200/v1"), seed("http://127.0.0.1/v1"),
            seed("http://[::1]:8200/v1")};
}

void examine(Input& input)
{
    const Buffer bytes = input.rest();
    const std::optional<vault::Locator> locator = vault::Locator::parse(text_of(bytes));
    if (!locator)
        return;
    const std::string& url = locator->place.url;
    require(url != locator->place.public_url() || locator->text() == text_of(bytes),
            "a locator keeps its bytes");
    accepts([&] { vault::escaped_path(locator->place.mount, Cause::not_configured); });
    accepts([&] { vault::decrypt_request(locator->ciphertext); });
    if (accepts([&] { require_private_route(url); }) && url.starts_with("http:")) {
        std::string host = host_of(url);
        std::ranges::transform(host, host.begin(), [](char c) { return c | (c >= 'A' ? ' ' : 0); });
        require(host.starts_with("\"127.") || host.starts_with("\"localhost:") ||
                    host_of(url).starts_with("\"[::1]:"),
                "only loopback goes without TLS");
    }
}

} // namespace tde::fuzz
