#include "tdeoutput/core/providers/key_source.hpp"

#include <charconv>

namespace tde {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view mark_prefix = "tde_heap_";
constexpr std::string_view sign_suffix = ".tde_heap_shared";

// A cluster that takes up another's key stores this beside it, and then not even its maker destroys
// it. That needs no more rights than making a key does.
std::string sharing_sign_of(std::string_view name)
{
    return std::string(name).append(sign_suffix);
}

// To its maker a sign looks like an unused key, but the key beside it depends on it.
void refuse_if_shared(KeySource& source, std::string_view name)
{
    if (source.has(sharing_sign_of(name)))
        throw Error(Cause::key_foreign,
                    "Principal key " + in_quotes(name) +
                        " was made by one cluster and taken up by another, as " +
                        in_quotes(sharing_sign_of(name)) + " beside it shows.");
    if (name.size() <= sign_suffix.size() || !name.ends_with(sign_suffix))
        return;
    if (const std::string_view key = name.substr(0, name.size() - sign_suffix.size());
        source.has(key) && source.has(name))
        throw Error(Cause::key_foreign, in_quotes(name) + " shows that " + in_quotes(key) +
                                            " is shared, and keeps its maker from destroying it.");
}

class ProviderOverSource final : public KeyProvider {
public:
    ProviderOverSource(const ProviderKind& kind, ConnectToSource connect,
                       const ServiceAccess& access)
        : kind_(kind), connect_(connect), access_(access),
          shared_(kind.is_service ? access.shared : nullptr)
    {
    }

    bool has(std::string_view name) override
    {
        check_principal_name(name);
        return connect_(access_)->has(name);
    }

    bool create(std::string_view name) override
    {
        check_principal_name(name);
        return connect_(access_)->create(name, Secret::random(Gcm::key_size));
    }

    bool destroy(std::string_view name) override
    {
        check_principal_name(name);
        forget_namesakes(name); // a call that fails may still have destroyed the key
        const std::unique_ptr<KeySource> source = connect_(access_);
        if (kind_.is_service && !kind_.keeps_keys)
            refuse_if_shared(*source, name);
        const bool existed = source->destroy(name);
        forget_namesakes(name); // another process may have fetched it meanwhile
        return existed;
    }

    bool is_alias(std::string_view name, const KeyRecord& record) override
    {
        return kind_.is_service && connect_(access_)->is_alias(name, record);
    }

    std::string take_up(std::string_view name) override
    {
        const std::uint64_t maker = key_named(name).maker;
        if (maker == 0 || maker == access_.cluster)
            return {};
        const std::string origin =
            "The cluster with system identifier " + std::to_string(maker) + " made it. ";
        try {
            const std::unique_ptr<KeySource> source = connect_(access_);
            if (!source->has(sharing_sign_of(name)))
                std::ignore = source->create(sharing_sign_of(name), Secret::random(Gcm::key_size));
            return origin + "It is now marked as shared, so neither cluster will destroy it.";
        } catch (const Error& error) {
            if (error.cause() != Cause::service_refused)
                throw;
            return origin + "That cluster can still destroy it, since we may not store " +
                   in_quotes(sharing_sign_of(name)) + " beside it.";
        }
    }

    KeyRecord wrap(const PlainKey& plain, std::string_view name) override
    {
        const SourceKey& principal = key_named(name);
        KeyRecord record = KeyRecord::wrap(plain.id, plain.key, plain.storage, kind_.type, name,
                                           principal.key, principal.locator);
        // The service has just answered, and a standby of it may not have the key yet.
        if (shared_ != nullptr && record.is_principal())
            shared_->put(label_of(record), principal.key, standing_of(principal));
        return record;
    }

    KeyRecord wrap_like(const PlainKey& plain, const KeyRecord& other) override
    {
        SharedKey principal = principal_key_of(other);
        if (Deadline::Clock::now() >= principal.standing.good_until)
            review(principal, other);
        if (principal.standing.is_withdrawn)
            throw Error(Cause::key_withdrawn,
                        "Principal key " + in_quotes(other.principal_name()) +
                            " is deactivated or compromised, so no new key is wrapped under it.");
        return KeyRecord::wrap(plain.id, plain.key, plain.storage, kind_.type,
                               other.principal_name(), principal.key, other.locator());
    }

    Secret unwrap(const KeyRecord& record) override
    {
        return record.unwrap(principal_key_of(record).key);
    }

    std::string examine(const KeyRecord& record) override
    {
        const SourceKey found = connect_(access_)->key_of(record);
        return found.withdrawal.empty() ? found.concern : found.withdrawal;
    }

    void forget(const KeyRecord& record) override
    {
        latest_.reset();
        if (shared_ == nullptr)
            return;
        const KeyLabel label = label_of(record);
        shared_->forget(label.source, nullptr);
        // An erased record proves nothing, but a wrapped key's label has no namesakes.
        for (const SharedKey& known : shared_->find(label))
            if (kind_.keeps_keys || has_wrapped(known.key, record))
                shared_->forget(label.source, &known.key);
    }

private:
    struct NamedKey {
        std::string name;
        SourceKey found;
    };

    // The address is no part of it, since a record proves a key right or wrong.
    [[nodiscard]] std::string source_of(std::string_view name) const
    {
        return "tde_heap " + std::to_string(static_cast<int>(kind_.type)) + " " + std::string(name);
    }

    [[nodiscard]] KeyLabel label_of(const KeyRecord& record) const
    {
        return {source_of(record.principal_name()),
                kind_.keeps_keys ? std::hash<std::string_view>()(record.locator()) : 0};
    }

    void forget_namesakes(std::string_view name)
    {
        latest_.reset();
        if (shared_ != nullptr)
            shared_->forget(source_of(name));
    }

    const SourceKey& key_named(std::string_view name)
    {
        check_principal_name(name);
        if (!latest_ || latest_->name != name)
            latest_.emplace(NamedKey{std::string(name), connect_(access_)->key_named(name)});
        return latest_->found;
    }

    // A command that makes thousands of tables must not make as many calls.
    [[nodiscard]] Standing standing_of(const SourceKey& found) const
    {
        if (!kind_.withdraws_keys)
            return {};
        return {!found.withdrawal.empty(), Deadline::Clock::now() + 1s};
    }

    // An outage leaves the last answer in force, and holds up one command in a minute, briefly.
    void review(SharedKey& principal, const KeyRecord& record) const
    {
        ServiceAccess hasty = access_;
        hasty.limits.timeout = std::min(hasty.limits.timeout, 2000ms);
        try {
            principal.standing = standing_of(connect_(hasty)->key_of(record));
        } catch (const Error& error) {
            if (error.cause() == Cause::cancelled)
                throw;
            principal.standing.is_withdrawn |= error.cause() == Cause::key_withdrawn;
            principal.standing.good_until = Deadline::Clock::now() + 1min;
        }
        if (shared_ != nullptr)
            shared_->update(label_of(record), principal.key, principal.standing);
    }

    [[nodiscard]] std::optional<SharedKey> shared_key_of(const KeyRecord& record) const
    {
        for (SharedKey& known : shared_->find(label_of(record)))
            if (has_wrapped(known.key, record))
                return std::move(known);
        return std::nullopt;
    }

    [[nodiscard]] SharedKey fetch(const KeyRecord& record) const
    {
        SourceKey found = connect_(access_)->key_of(record);
        const Standing standing = standing_of(found);
        return {std::move(found.key), standing};
    }

    // However many processes need the key at once, one asks for it.
    [[nodiscard]] SharedKey principal_key_of(const KeyRecord& record) const
    {
        if (shared_ == nullptr)
            return fetch(record);
        if (std::optional<SharedKey> known = shared_key_of(record))
            return std::move(*known);

        const Deadline deadline(access_.limits);
        const std::string callee = "the service of key " + in_quotes(record.principal_name());
        SharedKeys::Turn turn(*shared_, label_of(record));
        for (;;) {
            const bool is_our_turn = turn.try_take();
            if (std::optional<SharedKey> known = shared_key_of(record))
                return std::move(*known);
            if (is_our_turn)
                break;
            if (!deadline.pause(10ms, callee))
                deadline.check(callee);
        }
        SharedKey fetched = fetch(record);
        turn.put(fetched.key, fetched.standing);
        return fetched;
    }

    const ProviderKind& kind_;
    ConnectToSource connect_;
    ServiceAccess access_;
    SharedKeys* shared_;
    std::optional<NamedKey> latest_; // so that a rotation wraps all under one key, with one call
};

} // namespace

std::unique_ptr<KeyProvider> provider_over(const ProviderKind& kind, ConnectToSource connect,
                                           const ServiceAccess& access)
{
    return std::make_unique<ProviderOverSource>(kind, connect, access);
}

bool has_wrapped(const Secret& principal_key, const KeyRecord& record)
{
    Failure ignored;
    return principal_key.bytes().size() == Gcm::key_size &&
           attempt(ignored, [&] { std::ignore = record.unwrap(principal_key); });
}

std::string key_in(std::string_view name, const std::string& place)
{
    return "Principal key " + in_quotes(name) + " in " + place;
}

Error missing_key(std::string_view name, const std::string& place)
{
    return {Cause::key_missing, "Principal key " + in_quotes(name) + " is not in " + place + "."};
}

Error wrong_key(std::string_view name, const std::string& place)
{
    return {Cause::key_wrong,
            key_in(name, place) + " is not the one that wrapped this database's keys."};
}

Error wrong_size(std::string_view name, const std::string& place)
{
    return {Cause::key_wrong, key_in(name, place) + " does not have 32 bytes."};
}

Error ambiguous_name(std::string_view name, const std::string& place)
{
    return {Cause::bad_name,
            "There are several keys named " + in_quotes(name) + " in " + place + "."};
}

Error foreign_key(std::string_view name, const std::string& place, std::uint64_t maker)
{
    return {Cause::key_foreign,
            "What is named " + in_quotes(name) + " in " + place +
                (maker != 0
                     ? " was made by the cluster with system identifier " + std::to_string(maker)
                     : " has no cluster's mark. Another program made it, or release 1.0") +
                "."};
}

std::string mark_of(std::uint64_t cluster)
{
    return std::string(mark_prefix) + std::to_string(cluster);
}

std::uint64_t cluster_of(std::string_view mark) noexcept
{
    if (!mark.starts_with(mark_prefix))
        return 0;
    std::uint64_t cluster = 0;
    const char* end = mark.data() + mark.size();
    return std::from_chars(mark.data() + mark_prefix.size(), end, cluster).ptr == end ? cluster : 0;
}

} // namespace tde
