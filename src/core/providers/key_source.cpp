#include "tdeoutput/core/providers/key_source.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/base/text.hpp"

namespace tde {
namespace {

bool has_wrapped(const Secret& principal_key, const KeyRecord& record)
{
    Failure ignored;
    return attempt(ignored, [&] { std::ignore = record.unwrap(principal_key); });
}

class ProviderOverSource final : public KeyProvider {
public:
    ProviderOverSource(const ProviderKind& kind, ConnectToSource connect,
                       const ServiceAccess& access)
        : type_(kind.type), connect_(connect), limits_(access.limits),
          shared_(kind.is_service ? access.shared : nullptr)
    {
    }

    bool has(std::string_view name) override
    {
        check_principal_name(name);
        return connect_(limits_)->has(name);
    }

    bool create(std::string_view name) override
    {
        check_principal_name(name);
        return connect_(limits_)->create(name, Secret::random(Gcm::key_size));
    }

    bool destroy(std::string_view name) override
    {
        check_principal_name(name);
        forget(name); // a call that fails may still have destroyed the key
        const bool existed = connect_(limits_)->destroy(name);
        forget(name); // another process may have fetched it meanwhile
        return existed;
    }

    KeyRecord wrap(const PlainKey& plain, std::string_view name) override
    {
        if (!latest_ || latest_->name != name) {
            std::vector<Secret> keys = fetch_namesakes(name);
            if (keys.size() > 1)
                throw Error(Cause::bad_name,
                            "The provider has several keys named " + in_quotes(name) + ".");
            latest_.emplace(NamedKey{std::string(name), std::move(keys.front())});
        }
        return KeyRecord::wrap(plain.id, plain.key, plain.storage, type_, name, latest_->key);
    }

    KeyRecord wrap_like(const PlainKey& plain, const KeyRecord& other) override
    {
        return KeyRecord::wrap(plain.id, plain.key, plain.storage, type_, other.principal_name(),
                               principal_key_of(other));
    }

    Secret unwrap(const KeyRecord& record) override
    {
        return record.unwrap(principal_key_of(record));
    }

private:
    struct NamedKey {
        std::string name;
        Secret key;
    };

    // For SharedKeys. The address is no part of it, since a record proves a key right or wrong.
    [[nodiscard]] std::string label_of(std::string_view name) const
    {
        return "tde_heap " + std::to_string(static_cast<int>(type_)) + " " + std::string(name);
    }

    void forget(std::string_view name)
    {
        latest_.reset();
        if (shared_ != nullptr)
            shared_->forget(label_of(name));
    }

    // At least one, each of the right size.
    [[nodiscard]] std::vector<Secret> fetch_namesakes(std::string_view name) const
    {
        const std::unique_ptr<KeySource> source = connect_(limits_);
        const std::string subject = "Principal key " + in_quotes(name);
        std::vector<Secret> keys = source->fetch(name);
        if (keys.empty())
            throw Error(Cause::key_missing, subject + " is not in " + source->describe() + ".");
        std::erase_if(keys, [](const Secret& key) { return key.bytes().size() != Gcm::key_size; });
        if (keys.empty())
            throw Error(Cause::key_wrong,
                        subject + " in " + source->describe() + " does not have 32 bytes.");
        return keys;
    }

    // The key that the record names, and that proves to have wrapped it.
    [[nodiscard]] Secret principal_key_of(const KeyRecord& record) const
    {
        const std::string label = label_of(record.principal_name());
        if (std::optional<Secret> known = shared_ != nullptr ? shared_->find(label) : std::nullopt;
            known && has_wrapped(*known, record))
            return std::move(*known);

        for (Secret& key : fetch_namesakes(record.principal_name())) {
            if (!has_wrapped(key, record))
                continue;
            if (shared_ != nullptr)
                shared_->put(label, key);
            return std::move(key);
        }
        throw Error(Cause::key_wrong, "The provider's principal key " +
                                          in_quotes(record.principal_name()) +
                                          " is not the one that wrapped this database's keys.");
    }

    ProviderType type_;
    ConnectToSource connect_;
    CallLimits limits_;
    SharedKeys* shared_;
    std::optional<NamedKey> latest_; // so that a rotation wraps all under one key, with one call
};

} // namespace

std::unique_ptr<KeyProvider> provider_over(const ProviderKind& kind, ConnectToSource connect,
                                           const ServiceAccess& access)
{
    return std::make_unique<ProviderOverSource>(kind, connect, access);
}

} // namespace tde
