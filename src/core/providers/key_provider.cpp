#include "tdeoutput/core/providers/key_provider.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/core/providers/key_service.hpp"
#include "tdeoutput/core/providers/keyring_lines.hpp"

namespace tde {
namespace {

constexpr std::size_t max_keyring_size = std::size_t{16} << 20; // over 50,000 keys
constexpr std::size_t max_token_file_size = std::size_t{64} << 10;

std::string required(std::string_view value, const std::string& setting)
{
    if (value.empty())
        throw Error(Cause::not_configured, "tde_heap." + setting + " is not set.");
    return std::string(value);
}

// Read for each call, so that an agent may renew it. Without it no key is lost, so no row may be
// skipped.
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

// The same calls as the key services.
class KeyringFile {
public:
    KeyringFile(std::string path, bool may_be_absent, const CallLimits& limits)
        : path_(std::move(path)), may_be_absent_(may_be_absent), limits_(limits)
    {
    }

    [[nodiscard]] std::vector<Secret> fetch(std::string_view name) const
    {
        return parse(find_keyring_lines, read_for(name), name);
    }

    [[nodiscard]] bool create(std::string_view name, const Secret& key) const
    {
        FileReplacement replacement(path_, limits_);
        const Secret keyring = read();
        if (!parse(find_keyring_lines, keyring, name).empty())
            return false;
        const Secret extended = add_keyring_line(keyring.bytes(), name, key);
        if (extended.bytes().size() > max_keyring_size)
            throw Error(Cause::source_unwritable, "Keyring " + in_quotes(path_) + " is full.");
        replacement.replace_with(extended.bytes());
        return true;
    }

    [[nodiscard]] bool destroy(std::string_view name) const
    {
        FileReplacement replacement(path_, limits_);
        const std::optional<Secret> rest = parse(remove_keyring_lines, read(), name);
        if (rest)
            replacement.replace_with(rest->bytes());
        return rest.has_value();
    }

    [[nodiscard]] std::string describe() const { return "keyring " + in_quotes(path_); }

private:
    [[nodiscard]] Secret read() const
    {
        return may_be_absent_ ? read_file_if_present(path_, max_keyring_size).value_or(Secret(0))
                              : read_file(path_, max_keyring_size);
    }

    // Whoever restores a backup without its keyring must learn which key to look for.
    [[nodiscard]] Secret read_for(std::string_view name) const
    {
        try {
            return read();
        } catch (const Error& error) {
            throw Error(error.cause(), std::string(error.what()) + " Principal key " +
                                           in_quotes(name) + " is needed from it.");
        }
    }

    template <typename Result>
    [[nodiscard]] Result parse(Result (*parser)(ConstBytes, std::string_view),
                               const Secret& keyring, std::string_view name) const
    {
        try {
            return parser(keyring.bytes(), name);
        } catch (const Error& error) {
            throw Error(error.cause(), "In " + describe() + ", " + error.what() + ".");
        }
    }

    std::string path_;
    bool may_be_absent_;
    CallLimits limits_;
};

template <typename Use>
auto with_provider(const KeyProviders& settings, ProviderType type, bool is_creating,
                   const Use& use)
{
    if (type == ProviderType::file)
        return use(KeyringFile(required(settings.keyring_file, "keyring_file"), is_creating,
                               settings.access.limits));
    if (type == ProviderType::vault) {
        const auto& vault = settings.vault;
        const std::string url = required(trimmed(vault.url), "vault_url");
        const Secret token = read_token(required(vault.token_file, "vault_token_file"));
        return use(Vault(url, vault.mount, trimmed(text_of(token.bytes())),
                         std::string(vault.ca_file), vault.name_space, settings.access.limits));
    }
    if (type != ProviderType::kmip)
        throw Error(Cause::unsupported, "A key is wrapped by an unknown kind of key provider.");
    const auto& kmip = settings.kmip;
    const std::string host = required(trimmed(kmip.host), "kmip_host");
    return use(Kmip(host, std::to_string(kmip.port),
                    {std::string(kmip.ca_file), required(kmip.cert_file, "kmip_cert_file"),
                     std::string(kmip.key_file)},
                    settings.access.limits));
}

// At least one, each of the right size.
std::vector<Secret> fetch_namesakes(const KeyProviders& settings, ProviderType type,
                                    std::string_view name)
{
    return with_provider(settings, type, false, [&](auto&& provider) {
        const std::string subject = "Principal key " + in_quotes(name);
        std::vector<Secret> keys = provider.fetch(name);
        if (keys.empty())
            throw Error(Cause::key_missing, subject + " is not in " + provider.describe() + ".");
        std::erase_if(keys, [](const Secret& key) { return key.bytes().size() != Gcm::key_size; });
        if (keys.empty())
            throw Error(Cause::key_wrong,
                        subject + " in " + provider.describe() + " does not have 32 bytes.");
        return keys;
    });
}

// For SharedKeys. The address is no part of it, since a record proves a key right or wrong.
std::string source_of(ProviderType type, std::string_view name)
{
    return "tde_heap " + std::to_string(static_cast<int>(type)) + " " + std::string(name);
}

bool has_wrapped(const Secret& principal_key, const KeyRecord& record)
{
    Failure ignored;
    return attempt(ignored, [&] { std::ignore = record.unwrap(principal_key); });
}

} // namespace

Secret KeyProviders::fetch(ProviderType type, std::string_view name) const
{
    std::vector<Secret> keys = fetch_namesakes(*this, type, name);
    if (keys.size() > 1)
        throw Error(Cause::bad_name,
                    "The provider has several keys named " + in_quotes(name) + ".");
    return std::move(keys.front());
}

bool KeyProviders::has(ProviderType type, std::string_view name) const
{
    check_principal_name(name);
    return with_provider(*this, type, true,
                         [&](auto&& provider) { return !provider.fetch(name).empty(); });
}

bool KeyProviders::create(ProviderType type, std::string_view name) const
{
    check_principal_name(name);
    return with_provider(*this, type, true, [&](auto&& provider) {
        return provider.create(name, Secret::random(Gcm::key_size));
    });
}

bool KeyProviders::destroy(ProviderType type, std::string_view name) const
{
    check_principal_name(name);
    const auto forget = [&] {
        if (access.shared != nullptr)
            access.shared->forget(source_of(type, name));
    };
    forget(); // a call that fails may still have destroyed the key
    const bool existed =
        with_provider(*this, type, false, [&](auto&& provider) { return provider.destroy(name); });
    forget(); // another process may have fetched it meanwhile
    return existed;
}

Secret KeyProviders::principal_key_of(const KeyRecord& record) const
{
    const std::string source = source_of(record.provider(), record.principal_name());
    SharedKeys* shared = record.provider() != ProviderType::file ? access.shared : nullptr;
    if (std::optional<Secret> known = shared != nullptr ? shared->find(source) : std::nullopt;
        known && has_wrapped(*known, record))
        return std::move(*known);

    for (Secret& key : fetch_namesakes(*this, record.provider(), record.principal_name())) {
        if (!has_wrapped(key, record))
            continue;
        if (shared != nullptr)
            shared->put(source, key);
        return std::move(key);
    }
    throw Error(Cause::key_wrong, "The provider's principal key " +
                                      in_quotes(record.principal_name()) +
                                      " is not the one that wrapped this database's keys.");
}

} // namespace tde
