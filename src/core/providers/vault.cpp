// The provider that keeps its keys in Vault's KV version 2 engine.

#include "tdeoutput/core/providers/vault_client.hpp"

namespace tde {
namespace {

using namespace std::chrono_literals;
using vault::Client;
using vault::Mount;
using vault::Version;
using State = Version::State;

// Version 0 is the current one.
Version read(const Client& client, std::string_view name, std::uint64_t number = 0)
{
    HttpRequest request = client.request_for("data", name);
    if (number > 0)
        request.url += "?version=" + std::to_string(number);
    return client.ask(name, request, vault::parse_version);
}

Error unversioned(const Client& client)
{
    return {Cause::not_configured,
            client.describe() + ", is no KV version 2 engine, so a key could be overwritten."};
}

Error expiring(const Client& client, std::string_view name)
{
    return {Cause::not_configured, client.describe() + ", has delete_version_after set, and so " +
                                       "would delete key " + in_quotes(name) + "."};
}

Error deleted(const Client& client, std::string_view name, std::uint64_t number)
{
    return {Cause::key_deleted, key_in(name, client.describe()) +
                                    ", is deleted, which \"vault kv undelete -versions=" +
                                    std::to_string(number) + "\" undoes."};
}

// Nothing if Vault will keep it.
std::optional<Error> danger_to(const Version& version, const Client& client, std::string_view name)
{
    if (version.is_unversioned)
        return unversioned(client);
    return version.will_expire ? std::optional(expiring(client, name)) : std::nullopt;
}

// As far as the token may ask. What it may not shows in the first version of the secret.
void require_lasting_mount(const Client& client, std::string_view name)
{
    const std::optional<Mount> mount = client.look_up_mount(name);
    if (mount && mount->engine != Mount::Engine::kv_2)
        throw unversioned(client);
    const std::string path =
        vault::escaped_path(mount ? mount->path : client.place().mount, Cause::not_configured);
    if (client.ask(name, client.request_for(path + "/config"), vault::says_versions_expire))
        throw expiring(client, name);
}

// From the current version back to the oldest that Vault has kept.
SourceKey search_versions(const Client& client, const KeyRecord& record)
{
    constexpr int max_versions = 1000;
    const std::string_view name = record.principal_name();
    Version version = read(client, name);
    const std::uint64_t current = version.number;
    std::optional<Error> failure;
    std::uint64_t number = current;
    for (int count = 0; version.state != State::absent && count < max_versions; ++count) {
        if (version.key && has_wrapped(*version.key, record)) {
            SourceKey found{std::move(*version.key)};
            if (const std::optional<Error> danger = danger_to(version, client, name))
                found.concern = danger->what();
            else if (number != current)
                found.concern = key_in(name, client.describe()) +
                                ", has been written over. Vault drops old versions in time.";
            return found;
        }
        if (version.state == State::deleted)
            failure = deleted(client, name, number);
        else if (version.state == State::live && !failure)
            failure = wrong_key(name, client.describe() + ",");
        if (number <= 1)
            break;
        version = read(client, name, --number);
    }
    throw failure.value_or(missing_key(name, client.describe()));
}

class KeyValueEngine final : public KeySource {
public:
    explicit KeyValueEngine(const ServiceAccess& access)
        : limits_(access.limits), cluster_(access.cluster)
    {
    }

    bool has(std::string_view name) override
    {
        return read(configured(), name).state != State::absent;
    }

    bool create(std::string_view name, const Secret& key) override
    {
        const Client client = configured();
        require_lasting_mount(client, name);
        const Secret body = vault::create_request(key, cluster_);
        HttpRequest request = client.request_for("data", name);
        request.body = body.bytes();
        const bool is_new = client.ask(name, request, vault::parse_create_reply);
        const Version stored = await(client, name, Presence::present);
        if (const std::optional<Error> danger = danger_to(stored, client, name))
            throw Error(*danger);
        return is_new;
    }

    // Vault's call takes every version, so each must be ours.
    bool destroy(std::string_view name) override
    {
        const Client client = configured();
        const Version current = read(client, name);
        if (current.state == State::absent)
            return false;
        const std::optional<Mount> mount = client.look_up_mount(name);
        if (current.is_unversioned)
            throw unversioned(client);
        if (mount && mount->path != client.place().mount)
            throw Error(Cause::not_configured,
                        client.describe() + ", is a path within an engine, which has no metadata.");
        require_ours(client, name, current);
        for (std::uint64_t number = current.number; number > 1;) {
            const Version older = read(client, name, --number);
            if (older.state == State::absent)
                break;
            require_ours(client, name, older);
        }
        HttpRequest request = client.request_for("metadata", name);
        request.is_delete = true;
        client.ask(name, request, vault::parse_destroy_reply);
        await(client, name, Presence::absent);
        return true;
    }

    // A mount may be a path within an engine, which the name can spell out instead.
    bool is_alias(std::string_view name, const KeyRecord& record) override
    {
        const Version current = read(configured(), name);
        return current.key && has_wrapped(*current.key, record);
    }

    SourceKey key_named(std::string_view name) override
    {
        const Client client = configured();
        return allowing_for_lag([&] {
            Version version = read(client, name);
            if (version.state == State::deleted)
                throw deleted(client, name, version.number);
            if (version.state != State::live)
                throw missing_key(name, client.describe());
            if (!version.key)
                throw Error(Cause::service_malformed,
                            key_in(name, client.describe()) + ", has no base64 string \"key\".");
            if (version.key->bytes().size() != Gcm::key_size)
                throw wrong_size(name, client.describe() + ",");
            if (const std::optional<Error> danger = danger_to(version, client, name))
                throw Error(*danger);
            return SourceKey{std::move(*version.key), client.locator(), version.maker};
        });
    }

    SourceKey key_of(const KeyRecord& record) override
    {
        return allowing_for_lag([&] {
            return vault::search_places(record, limits_, [&](const Client& client) {
                return search_versions(client, record);
            });
        });
    }

private:
    enum class Presence : std::uint8_t { absent, present };

    [[nodiscard]] Client configured() const { return {vault::Place::configured(), limits_}; }

    void require_ours(const Client& client, std::string_view name, const Version& version) const
    {
        if (version.state == State::deleted)
            throw Error(Cause::key_foreign,
                        std::string(deleted(client, name, version.number).what()) +
                            " Until then, nothing shows who made it.");
        if (version.maker == 0 || version.maker != cluster_)
            throw foreign_key(name, client.describe() + ",", version.maker);
    }

    // A standby that serves reads may not have a write yet.
    Version await(const Client& client, std::string_view name, Presence wanted) const
    {
        for (Backoff backoff(limits_);;) {
            Version version = read(client, name);
            if ((version.state == State::absent) == (wanted == Presence::absent))
                return version;
            if (!backoff.pause(client.describe()))
                throw Error(Cause::service_unavailable,
                            client.describe() + ", took the change of key " + in_quotes(name) +
                                ", but its reads do not show it. A standby may lag.");
        }
    }

    // The next call may reach a standby that is further behind, so one denial proves little.
    template <typename Fetch>
    SourceKey allowing_for_lag(const Fetch& fetch) const
    {
        CallLimits brief = limits_;
        brief.timeout = std::min(brief.timeout, 2500ms);
        for (Backoff backoff(brief);;) {
            try {
                return fetch();
            } catch (const Error& error) {
                if (error.cause() != Cause::key_missing || !backoff.pause("Vault"))
                    throw;
            }
        }
    }

    CallLimits limits_;
    std::uint64_t cluster_;
};

std::unique_ptr<KeySource> connect_as_configured(const ServiceAccess& access)
{
    return std::make_unique<KeyValueEngine>(access);
}

} // namespace

extern constexpr ProviderKind vault_provider{
    .type = ProviderType{2},
    .name = "vault",
    .open =
        [](const ServiceAccess& access) {
            return provider_over(vault_provider, connect_as_configured, access);
        },
    .texts = vault::settings,
    .ports = {},
    .secret_file = vault::token_path,
    .is_service = true};

} // namespace tde
