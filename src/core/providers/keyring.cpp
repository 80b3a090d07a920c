// The provider that keeps its keys in a file.

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/core/providers/key_source.hpp"
#include "tdeoutput/core/providers/keyring_lines.hpp"

namespace tde {
namespace {

constexpr std::size_t max_keyring_size = std::size_t{16} << 20; // over 50,000 keys

TextSetting keyring_file{"tde_heap.keyring_file", "The file provider's keyring, made on first use.",
                         ""};
constexpr std::array texts{&keyring_file};

class KeyringFile final : public KeySource {
public:
    KeyringFile(std::string path, const CallLimits& limits)
        : path_(std::move(path)), limits_(limits)
    {
    }

    [[nodiscard]] bool has(std::string_view name) override
    {
        return !parse(find_keyring_lines, read_for(name, &KeyringFile::read_or_begin), name)
                    .empty();
    }

    [[nodiscard]] bool create(std::string_view name, const Secret& key) override
    {
        FileReplacement replacement(path_, limits_);
        const Secret keyring = read_or_begin();
        if (!parse(find_keyring_lines, keyring, name).empty())
            return false;
        const Secret extended = add_keyring_line(keyring.bytes(), name, key);
        if (extended.bytes().size() > max_keyring_size)
            throw Error(Cause::source_unwritable, "Keyring " + in_quotes(path_) + " is full.");
        replacement.replace_with(extended.bytes());
        return true;
    }

    [[nodiscard]] bool destroy(std::string_view name) override
    {
        FileReplacement replacement(path_, limits_);
        const std::optional<Secret> rest = parse(remove_keyring_lines, read(), name);
        if (rest)
            replacement.replace_with(rest->bytes());
        return rest.has_value();
    }

    [[nodiscard]] SourceKey key_named(std::string_view name) override
    {
        std::vector<Secret> keys = fetch(name);
        if (keys.size() > 1)
            throw ambiguous_name(name, describe());
        return {std::move(keys.front())};
    }

    [[nodiscard]] SourceKey key_of(const KeyRecord& record) override
    {
        for (Secret& key : fetch(record.principal_name()))
            if (has_wrapped(key, record))
                return {std::move(key)};
        throw wrong_key(record.principal_name(), describe());
    }

private:
    [[nodiscard]] std::string describe() const { return "keyring " + in_quotes(path_); }

    // At least one.
    [[nodiscard]] std::vector<Secret> fetch(std::string_view name) const
    {
        std::vector<Secret> keys =
            parse(find_keyring_lines, read_for(name, &KeyringFile::read), name);
        if (keys.empty())
            throw missing_key(name, describe());
        return keys;
    }

    [[nodiscard]] Secret read() const { return read_file(path_, max_keyring_size); }

    // A keyring that does not exist yet has no key.
    [[nodiscard]] Secret read_or_begin() const
    {
        return read_file_if_present(path_, max_keyring_size).value_or(Secret(0));
    }

    // Whoever restores a backup without its keyring must learn which key to look for.
    [[nodiscard]] Secret read_for(std::string_view name,
                                  Secret (KeyringFile::*reader)() const) const
    {
        try {
            return (this->*reader)();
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
    CallLimits limits_;
};

std::unique_ptr<KeySource> connect_as_configured(const ServiceAccess& access)
{
    return std::make_unique<KeyringFile>(required(keyring_file), access.limits);
}

} // namespace

extern constexpr ProviderKind keyring_provider{
    .type = ProviderType{1},
    .name = "file",
    .open =
        [](const ServiceAccess& access) {
            return provider_over(keyring_provider, connect_as_configured, access);
        },
    .texts = texts,
    .ports = {},
    .secret_file = [] { return keyring_file.value; },
    .is_service = false};

} // namespace tde
