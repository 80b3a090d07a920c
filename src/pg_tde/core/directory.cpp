#include "tdeoutput/pg_tde/core/directory.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/io/files.hpp"

#include <algorithm>
#include <filesystem>

namespace tde::pg_tde {
namespace {

constexpr std::size_t max_key_file_size = std::size_t{256} << 20; // over ten million keys
constexpr std::size_t max_provider_file_size = std::size_t{16} << 20;

// A rotation finishes both ".r" files, unlinks both old files, and then renames.
Secret read_current_or_rotated(const std::string& path)
{
    if (auto content = read_file_if_present(path, max_key_file_size))
        return std::move(*content);
    if (auto content = read_file_if_present(path + ".r", max_key_file_size))
        return std::move(*content);
    return read_file(path, max_key_file_size);
}

} // namespace

KeyDirectory::KeyDirectory(const std::string& directory, std::uint32_t database)
    : prefix_(directory + "/pg_tde_" + std::to_string(static_cast<std::int32_t>(database))),
      database_(database)
{
}

std::string KeyDirectory::describe_damage(std::string_view flaw) const
{
    return "In key files " + in_quotes(prefix_ + "_map") + " and " + in_quotes(prefix_ + "_dat") +
           ", " + std::string(flaw) + ".";
}

bool KeyDirectory::exists() const
{
    // A rotation may rename the second to the first between two looks.
    return std::ranges::any_of(std::array{"_map", "_map.r", "_map"}, [&](const char* suffix) {
        return std::filesystem::exists(prefix_ + suffix);
    });
}

KeyFiles KeyDirectory::read_keys() const
{
    // Each retry needs a rotation to finish between two of our reads, so this is ample.
    constexpr int max_attempts = 20;
    for (int attempt = 1;; ++attempt) {
        const Secret map = read_current_or_rotated(prefix_ + "_map");
        const Secret data = read_current_or_rotated(prefix_ + "_dat");
        try {
            std::optional<KeyFiles> files = parse_key_files(map.bytes(), data.bytes(), database_);
            // Between its two unlinks, a rotation pairs the new map with the old data file.
            if (!files)
                if (auto rotated = read_file_if_present(prefix_ + "_dat.r", max_key_file_size))
                    files = parse_key_files(map.bytes(), rotated->bytes(), database_);
            if (!files)
                throw Error(Cause::source_damaged, "the headers name different principal keys");
            // Two providers may use one name, so equal headers do not rule out a rotation.
            if (attempt == max_attempts || read_current_or_rotated(prefix_ + "_map") == map)
                return std::move(*files);
        } catch (const Error& error) {
            if (attempt == max_attempts)
                throw Error(error.cause(), describe_damage(error.what()));
        }
    }
}

std::vector<Provider> KeyDirectory::read_providers() const
{
    const std::string path = prefix_ + "_keyring";
    const Secret file = read_file(path, max_provider_file_size);
    try {
        return parse_providers(file.bytes());
    } catch (const Error& error) {
        throw Error(error.cause(),
                    "Provider file " + in_quotes(path) + " is damaged: " + error.what() + ".");
    }
}

} // namespace tde::pg_tde
