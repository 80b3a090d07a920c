// The provider that keeps its keys in a KMIP server. Names are not unique there, so a locator has
// the key's identifier, and after a NUL the subject of the certificate that could see it.

#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/providers/key_source.hpp"
#include "tdeoutput/core/providers/kmip_client.hpp"

#include <algorithm>

namespace tde {
namespace {

using kmip::Refusal;
using kmip::State;

TextSetting kmip_host{"tde_heap.kmip_host", "The KMIP server's hosts, with commas between.", ""};
PortSetting kmip_port{"tde_heap.kmip_port", "The KMIP server's port.", 5696};
TextSetting ca_file{"tde_heap.kmip_ca_file", "The authority for the KMIP server's certificate.",
                    ""};
TextSetting cert_file{"tde_heap.kmip_cert_file", "Our certificate for the KMIP server.", ""};
TextSetting key_file{"tde_heap.kmip_key_file", "Its private key, unless that is in the same file.",
                     ""};
constexpr std::array texts{&kmip_host, &ca_file, &cert_file, &key_file};
constexpr std::array ports{&kmip_port};

class KmipServer final : public KeySource {
public:
    KmipServer(const std::string& host, const TlsFiles& tls, const ServiceAccess& access)
        : client_(host, std::to_string(kmip_port.value), tls, access.limits),
          subject_(kmip::subject_of_certificate(tls.certificate)), cluster_(access.cluster)
    {
    }

    bool has(std::string_view name) override { return !client_.locate(name).empty(); }

    // Always true: the caller has seen that the name is free.
    bool create(std::string_view name, const Secret& key) override
    {
        std::string identifier;
        try {
            identifier = client_.register_key(name, key, mark_of(cluster_));
        } catch (const Refusal& refusal) {
            // On a server without groups, the key is as good, but we will never destroy it.
            if (refusal.reason() != kmip::Reason::invalid_field &&
                refusal.reason() != kmip::Reason::feature_not_supported)
                throw;
            identifier = client_.register_key(name, key, {});
        }
        client_.activate(identifier);
        return true;
    }

    bool destroy(std::string_view name) override
    {
        bool has_destroyed = false;
        std::optional<Error> obstacle;
        for (const std::string& identifier : client_.locate(name)) {
            const std::optional<kmip::Attributes> found = try_attributes(identifier, obstacle);
            if (!found || found->state == State::destroyed)
                continue;
            if (!is_ours(found->maker)) {
                obstacle = foreign_key(name, client_.describe(), found->maker);
                continue;
            }
            if (found->state == State::active)
                client_.revoke(identifier);
            client_.destroy(identifier);
            has_destroyed = true;
        }
        if (!has_destroyed && obstacle)
            throw Error(*obstacle);
        return has_destroyed;
    }

    // A key can be renamed or have several names, and a server may match them loosely.
    bool is_alias(std::string_view name, const KeyRecord& record) override
    {
        std::optional<Error> ignored;
        return std::ranges::any_of(client_.locate(name), [&](const std::string& identifier) {
            return identifier == c_string_in(bytes_of(record.locator())) ||
                   try_key(identifier, record, ignored);
        });
    }

    SourceKey key_named(std::string_view name) override
    {
        std::optional<Error> obstacle;
        std::vector<Candidate> fit = candidates(name, obstacle);
        if (fit.empty())
            throw obstacle.value_or(missing_key(name, client_.describe()));
        if (fit.size() > 1)
            throw ambiguous_name(name, client_.describe());
        auto& [identifier, found, key] = fit.front();
        if (found.state == State::pre_active && is_ours(found.maker))
            client_.activate(identifier);
        else if (found.state == State::pre_active)
            try_activating(identifier);
        return {std::move(key), identifier + '\0' + subject_, found.maker};
    }

    // The identifier may have changed, as in a restore of the server, so the name is tried too.
    SourceKey key_of(const KeyRecord& record) override
    {
        const std::string_view name = record.principal_name();
        const std::string_view locator = record.locator();
        const std::string recorded(c_string_in(bytes_of(locator)));
        std::optional<Error> obstacle;
        if (!recorded.empty())
            if (std::optional<SourceKey> found = try_key(recorded, record, obstacle))
                return std::move(*found);

        const bool is_recorded_in_doubt = obstacle.has_value();
        const std::vector<std::string> namesakes = client_.locate(name);
        std::optional<Error> other_obstacle;
        for (const std::string& identifier : namesakes)
            if (identifier != recorded)
                if (std::optional<SourceKey> found = try_key(identifier, record, other_obstacle))
                    return std::move(*found);

        // Servers show each client only its own keys, and some deny that the others exist.
        const std::string_view subject_then =
            locator.substr(std::min(locator.size(), recorded.size() + 1));
        if (!subject_then.empty() && subject_then != subject_)
            throw Error(Cause::service_refused,
                        key_in(name, client_.describe()) + " was set with certificate " +
                            in_quotes(subject_then) + ", and is not shown to " +
                            in_quotes(subject_) + "." +
                            (obstacle ? std::string(" ") + obstacle->what() : ""));
        if (is_recorded_in_doubt || other_obstacle)
            throw Error(is_recorded_in_doubt ? *obstacle : *other_obstacle);
        if (!namesakes.empty())
            throw wrong_key(name, client_.describe());
        // A record of release 1.0 cannot tell a lost key from one that another certificate owns.
        if (recorded.empty())
            throw Error(Cause::service_refused,
                        "No key " + in_quotes(name) + " in " + client_.describe() +
                            " is shown to certificate " + in_quotes(subject_) +
                            ". One with another subject may own it, or else it is lost.");
        throw missing_key(name, client_.describe());
    }

private:
    struct Candidate {
        std::string identifier;
        kmip::Attributes found;
        Secret key;
    };

    [[nodiscard]] bool is_ours(std::uint64_t maker) const noexcept
    {
        return maker != 0 && maker == cluster_;
    }

    // Empty if keys may be wrapped under it.
    [[nodiscard]] std::string withdrawal_of(std::string_view name, State state) const
    {
        if (state != State::deactivated && state != State::compromised)
            return {};
        return key_in(name, client_.describe()) +
               (state == State::compromised ? " is compromised." : " is deactivated.");
    }

    std::optional<kmip::Attributes> try_attributes(const std::string& identifier,
                                                   std::optional<Error>& obstacle)
    {
        try {
            return client_.attributes_of(identifier);
        } catch (const Refusal& refusal) {
            if (refusal.reason() != kmip::Reason::item_not_found)
                obstacle = refusal;
            return std::nullopt;
        }
    }

    // Another client's key serves us even if we may not change it.
    void try_activating(const std::string& identifier)
    {
        try {
            client_.activate(identifier);
        } catch (const Refusal&) { // NOLINT(bugprone-empty-catch): tdeoutput.check() tells
        }
    }

    // Those that a database could take up: our own, if we have made one.
    std::vector<Candidate> candidates(std::string_view name, std::optional<Error>& obstacle)
    {
        std::vector<std::pair<std::string, kmip::Attributes>> namesakes;
        for (const std::string& identifier : client_.locate(name))
            if (const auto found = try_attributes(identifier, obstacle);
                found && found->state != State::destroyed)
                namesakes.emplace_back(identifier, *found);
        const auto is_foreign = [&](const auto& each) { return !is_ours(each.second.maker); };
        if (!std::ranges::all_of(namesakes, is_foreign))
            std::erase_if(namesakes, is_foreign);

        std::vector<Candidate> fit;
        for (const auto& [identifier, found] : namesakes) {
            if (const std::string why = withdrawal_of(name, found.state); !why.empty()) {
                obstacle = Error(Cause::key_withdrawn, why);
                continue;
            }
            try {
                if (Secret key = client_.get(identifier); key.bytes().size() == Gcm::key_size)
                    fit.push_back({identifier, found, std::move(key)});
                else
                    obstacle = wrong_size(name, client_.describe());
            } catch (const Refusal& refusal) {
                obstacle = refusal;
            }
        }
        return fit;
    }

    // Sets `obstacle` if the object might be the key, but we cannot have it.
    std::optional<SourceKey> try_key(const std::string& identifier, const KeyRecord& record,
                                     std::optional<Error>& obstacle)
    {
        const std::string_view name = record.principal_name();
        std::optional<SourceKey> result;
        std::optional<Refusal> refused;
        try {
            result.emplace(SourceKey{client_.get(identifier)});
        } catch (const Refusal& refusal) {
            refused = refusal;
        }
        if (result ? !has_wrapped(result->key, record)
                   : refused && refused->reason() == kmip::Reason::item_not_found)
            return std::nullopt;

        // Reading rows must not depend on the right to get attributes.
        std::optional<Error> ignored;
        const State state =
            try_attributes(identifier, ignored).value_or(kmip::Attributes{State::active}).state;
        const std::string withdrawal = withdrawal_of(name, state);
        if (refused && state != State::destroyed)
            obstacle = withdrawal.empty()
                           ? Error(*refused)
                           : Error(Cause::key_withdrawn, withdrawal + " " + refused->what());
        if (result)
            result->withdrawal = withdrawal;
        if (result && state == State::pre_active)
            result->concern = key_in(name, client_.describe()) +
                              " is not active, so the server would let a client destroy it.";
        return result;
    }

    kmip::Client client_;
    std::string subject_;
    std::uint64_t cluster_;
};

// The hosts are replicas of one server. Only an outage is passed over, since a host that fails TLS
// would otherwise go unnoticed until it was the last.
std::unique_ptr<KeySource> connect_as_configured(const ServiceAccess& access)
{
    const std::string hosts = required(kmip_host);
    const TlsFiles tls{ca_file.value, required(cert_file), key_file.value};
    std::string outages;
    for (std::size_t start = 0; start <= hosts.size();) {
        const std::string host = hosts.substr(start, hosts.find(',', start) - start);
        // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): it does not follow exceptions
        start += host.size() + 1;
        try {
            return std::make_unique<KmipServer>(std::string(trimmed(host)), tls, access);
        } catch (const Error& error) {
            if (error.cause() != Cause::service_unavailable)
                throw;
            outages += (outages.empty() ? "" : " ") + std::string(error.what());
        }
    }
    throw Error(Cause::service_unavailable, outages);
}

} // namespace

extern constexpr ProviderKind kmip_provider{
    .type = ProviderType{3},
    .name = "kmip",
    .open =
        [](const ServiceAccess& access) {
            return provider_over(kmip_provider, connect_as_configured, access);
        },
    .texts = texts,
    .ports = ports,
    .secret_file = [] { return *key_file.value != '\0' ? key_file.value : cert_file.value; },
    .is_service = true,
    .withdraws_keys = true};

} // namespace tde
