// How pg_tde 1.0.0-beta2 stores keys: in its key files, its file keyring and its WAL records.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace tde::pg_tde {

inline constexpr const char* key_directory = "pg_tde"; // in the data directory

using FileNumber = std::uint32_t;
using WrappedKey = std::array<std::uint8_t, 16>;

struct PrincipalName {
    static constexpr std::uint32_t unknown_provider = 0;

    std::uint32_t provider;
    std::string versioned_name;

    auto operator<=>(const PrincipalName&) const = default;
};

struct KeyEntry {
    static constexpr FileNumber freed = 0;

    FileNumber file;
    WrappedKey wrapped;
};

// The map and the data file together. Only keys of tuple-level relations are kept.
struct KeyFiles {
    PrincipalName principal;
    std::vector<KeyEntry> entries;
    // Why some entries were left out; empty if none was. A writer at work also causes this.
    std::string flaw;
};

// Nothing if the two files belong to different principal keys, as they do during a rotation.
std::optional<KeyFiles> parse_key_files(ConstBytes map, ConstBytes data, std::uint32_t database);

Secret unwrap_key(const Secret& principal_key, const WrappedKey& wrapped, std::uint32_t database);

struct Provider {
    enum Type : std::uint8_t { file = 1, vault = 2, kmip = 3 };

    std::uint32_t id;
    std::uint32_t type;
    std::string name;
    std::string options; // JSON

    bool operator==(const Provider&) const = default;
};

std::vector<Provider> parse_providers(ConstBytes file);

// Nothing if the file keyring has no such key.
std::optional<Secret> find_in_keyring(ConstBytes keyring, std::string_view versioned_name);

// The records of pg_tde's resource manager that matter for finding keys.
inline constexpr std::uint8_t resource_manager_id = 140;

struct KeyAdded {
    FileNumber file;
    WrappedKey wrapped;
    std::string versioned_name;
    // Junk unless a KeyMoved follows, in which case `versioned_name` is the junk.
    PrincipalName principal_if_moved;
};
struct KeyMoved {
    FileNumber from;
};
struct KeysRotated {
    KeyFiles files;
};
struct KeyFilesEmptied {
    std::optional<PrincipalName> principal;
};
struct ProviderChanged {
    PrincipalName principal;
};
using WalRecord =
    std::variant<KeyAdded, KeyMoved, KeysRotated, KeyFilesEmptied, ProviderChanged, Provider>;

// Nothing for another database's records, and for those of later pg_tde releases, which use the
// same resource manager id with other payloads.
std::optional<WalRecord> parse_wal_record(std::uint8_t info, ConstBytes payload,
                                          std::uint32_t database);

} // namespace tde::pg_tde
