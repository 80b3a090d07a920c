#include "tdeoutput/providers/key_provider.hpp"

#include "tdeoutput/core/failure.hpp"
#include "tdeoutput/formats/keyring.hpp"
#include "tdeoutput/providers/files.hpp"

namespace tde {
namespace {

constexpr std::size_t max_keyring_size = std::size_t{16} << 20; // over 50,000 keys

std::string path_of(const KeyProvider& provider)
{
    if (provider.keyring_file.empty())
        throw Error(Cause::not_configured, "tde_heap.keyring_file is not set.");
    return std::string(provider.keyring_file);
}

std::optional<Secret> find_key(const Secret& keyring, const std::string& path,
                               std::string_view name)
{
    try {
        return find_keyring_line(keyring.bytes(), name);
    } catch (const Error& error) {
        throw Error(error.cause(), "In keyring " + in_quotes(path) + ", " + error.what() + ".");
    }
}

Secret read_or_empty(const std::string& path)
{
    return read_file_if_present(path, max_keyring_size).value_or(Secret(0));
}

} // namespace

Secret KeyProvider::fetch(std::string_view name) const
{
    const std::string path = path_of(*this);
    std::optional<Secret> key = find_key(read_file(path, max_keyring_size), path, name);
    if (!key)
        throw Error(Cause::key_missing, "Principal key " + in_quotes(name) + " is not in keyring " +
                                            in_quotes(path) + ".");
    return std::move(*key);
}

bool KeyProvider::create_if_absent(std::string_view name) const
{
    check_principal_name(name);
    const std::string path = path_of(*this);
    // Without the lock first, so that a read-only keyring with the key in it will do.
    if (find_key(read_or_empty(path), path, name))
        return false;

    FileReplacement replacement(path);
    const Secret keyring = read_or_empty(path);
    if (find_key(keyring, path, name))
        return false;
    const Secret extended = add_keyring_line(keyring.bytes(), name, Secret::random(Gcm::key_size));
    if (extended.bytes().size() > max_keyring_size)
        throw Error(Cause::source_unwritable, "Keyring " + in_quotes(path) + " is full.");
    replacement.replace_with(extended.bytes());
    return true;
}

Secret KeyProvider::unwrap(const KeyRecord& record) const
{
    if (record.provider() != ProviderType::file)
        throw Error(Cause::unsupported, "A key is wrapped by an unknown kind of key provider.");
    return record.unwrap(fetch(record.principal_name()));
}

} // namespace tde
