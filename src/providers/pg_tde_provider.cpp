#include "tdeoutput/providers/pg_tde_provider.hpp"

#include "tdeoutput/core/failure.hpp"
#include "tdeoutput/providers/files.hpp"

#include <nlohmann/json.hpp>

namespace tde::pg_tde {
namespace {

constexpr std::size_t max_keyring_size = std::size_t{64} << 20; // over 200,000 keys
constexpr std::size_t max_option_file_size = std::size_t{1} << 20;
constexpr std::size_t max_option_size = 1024;

// An option is a string, or an object that says where to get one.
std::string read_option(const Provider& provider, const char* name)
{
    try {
        const nlohmann::json option = nlohmann::json::parse(provider.options).at(name);
        if (!option.is_object())
            return option.get<std::string>();
        if (option.at("type") != "file")
            throw Error(Cause::unsupported, "Key provider " + in_quotes(provider.name) +
                                                " fetches an option from a URL.");
        const Secret file = read_file(option.at("path").get<std::string>(), max_option_file_size);
        const std::string_view value = c_string_in(file.bytes()).substr(0, max_option_size);
        return std::string(value.substr(0, value.find_first_of(" \t\r\n")));
    } catch (const nlohmann::json::exception&) {
        // The library's message quotes the options, which may hold a token.
        throw Error(Cause::source_damaged, "The options of key provider " +
                                               in_quotes(provider.name) + " have no valid " +
                                               in_quotes(name) + ".");
    }
}

} // namespace

Secret fetch_principal_key(const Provider& provider, std::string_view versioned_name)
{
    if (provider.type != Provider::file)
        throw Error(Cause::unsupported, "Key provider " + in_quotes(provider.name) +
                                            " is not a file keyring, and only those can be read.");

    const std::string path = read_option(provider, "path");
    const Secret keyring = read_file(path, max_keyring_size);
    std::optional<Secret> key;
    try {
        key = find_in_keyring(keyring.bytes(), versioned_name);
    } catch (const Error& error) {
        throw Error(error.cause(),
                    "Keyring " + in_quotes(path) + " is damaged: " + error.what() + ".");
    }
    if (!key)
        throw Error(Cause::key_missing, "Principal key " + in_quotes(versioned_name) +
                                            " is not in keyring " + in_quotes(path) +
                                            " of key provider " + in_quotes(provider.name) + ".");
    return std::move(*key);
}

} // namespace tde::pg_tde
