// The provider that has Vault's Transit engine wrap and unwrap a database's principal key.

#include "tdeoutput/core/providers/vault_client.hpp"
#include "tdeoutput/core/providers/wrapping_service.hpp"

namespace tde {
namespace {

using vault::Client;

template <typename Parse>
auto post(const Client& client, const char* section, std::string_view name, const Secret& body,
          const Parse& parse)
{
    HttpRequest request = client.request_for(section, name);
    request.body = body.bytes();
    return client.ask(name, request, parse);
}

// A KV engine would store what we post.
void require_transit(const Client& client, std::string_view name)
{
    const std::optional<vault::Mount> mount = client.look_up_mount(name);
    if (mount && mount->engine != vault::Mount::Engine::transit)
        throw vault::NoEngine(client.describe() + ", is no Transit engine.");
}

class TransitEngine final : public WrappingService {
public:
    explicit TransitEngine(const CallLimits& limits) : limits_(limits) {}

private:
    std::string wrap(std::string_view name, const Secret& key) override
    {
        if (name.find('/') != std::string_view::npos)
            throw Error(Cause::bad_name, "The name of a Transit key has no slash.");
        const Client client(vault::Place::configured(), limits_);
        require_transit(client, name);
        // Encrypting makes a key that is absent, if the token may. Decrypting never does, and
        // unlike reading the key it needs no further policy.
        post(client, "decrypt", name, vault::decrypt_request("none"), vault::parse_probe_reply);
        return client.locator(
            post(client, "encrypt", name, vault::encrypt_request(key), vault::parse_encrypt_reply));
    }

    SourceKey unwrap(const KeyRecord& record) override
    {
        const std::string_view name = record.principal_name();
        const vault::Locator recorded =
            vault::Locator::parse(record.locator()).value_or(vault::Locator());
        const Secret body = vault::decrypt_request(recorded.ciphertext);
        return vault::search_places(record, limits_, [&](const Client& client) {
            if (client.place().mount != recorded.place.mount)
                require_transit(client, name);
            Secret key = post(client, "decrypt", name, body, vault::parse_decrypt_reply);
            if (!has_wrapped(key, record))
                throw wrong_key(name, client.describe() + ",");
            return SourceKey{std::move(key)};
        });
    }

    CallLimits limits_;
};

std::unique_ptr<KeySource> connect_as_configured(const ServiceAccess& access)
{
    return std::make_unique<TransitEngine>(access.limits);
}

} // namespace

// It shares the settings of the provider "vault". Of their two secret files, each names one.
extern constexpr ProviderKind transit_provider{
    .type = ProviderType{5},
    .name = "transit",
    .open =
        [](const ServiceAccess& access) {
            return provider_over(transit_provider, connect_as_configured, access);
        },
    .texts = {},
    .ports = {},
    .secret_file = vault::private_key_path,
    .is_service = true,
    .keeps_keys = true};

} // namespace tde
