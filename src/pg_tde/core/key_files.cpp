#include "tdeoutput/pg_tde/core/key_files.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/crypto/aes.hpp"

#include <algorithm>

namespace tde::pg_tde {
namespace {

// docs/pg_tde-format.md describes all of these.

struct Field {
    std::size_t offset;
    std::size_t size = sizeof(std::uint32_t);
};

constexpr std::size_t key_size = sizeof(WrappedKey);
constexpr std::size_t versioned_name_size = 260;

// Names a principal key.
namespace descriptor {
constexpr Field database{0}, provider{8}, versioned_name{292, versioned_name_size};
constexpr std::size_t size = 552;
} // namespace descriptor

// Of the map file and of the data file.
namespace header {
constexpr std::uint32_t magic_number = 0x01454454;
constexpr Field magic{0}, principal{8, descriptor::size};
constexpr std::size_t size = principal.offset + principal.size;
} // namespace header

namespace map_entry {
constexpr Field file{0}, kind{4}, index{8};
constexpr std::size_t size = 12;
} // namespace map_entry

namespace data_entry {
constexpr Field wrapped{0, key_size}, kind{16};
constexpr std::size_t size = 24;
} // namespace data_entry

namespace provider_entry {
constexpr Field id{0}, name{4, 128}, options{132, 1024}, type{1156};
constexpr std::size_t size = 1160;
} // namespace provider_entry

namespace keyring_entry {
constexpr Field versioned_name{0, 256}, key{256, 32}, key_length{288};
constexpr std::size_t size = 292;
} // namespace keyring_entry

constexpr std::uint8_t record_type_mask = 0xF0;
enum class RecordType : std::uint8_t {
    key_added = 0x00,
    principal_key_set = 0x10,
    extension_created = 0x20,
    rotation = 0x30,
    provider_added = 0x40,
    entry_freed = 0x50,
    provider_changed = 0x60,
};

// The two records about one relation file start with its name.
namespace file_name {
constexpr Field database{4}, number{8};
constexpr std::size_t size = 12;
} // namespace file_name

namespace key_added {
constexpr Field versioned_name{276, versioned_name_size}, wrapped{536, key_size}, kind{552},
    principal{568, descriptor::size};
constexpr std::size_t size = 1120;
} // namespace key_added

// All other records start with this.
constexpr Field record_database{0};

// The two whole files follow.
namespace rotation {
constexpr Field map_size{8, 8}, data_size{16, 8};
constexpr std::size_t size = 24;
} // namespace rotation

constexpr Field added_provider{16, provider_entry::size};

enum Kind : std::uint8_t { free_kind = 0, tuple_level = 1, block_level = 2, wal_key = 4 };

ConstBytes bytes_in(ConstBytes bytes, Field field)
{
    return bytes.subspan(field.offset, field.size);
}

template <typename T = std::uint32_t>
T value_in(ConstBytes bytes, Field field)
{
    return load<T>(&bytes[field.offset]);
}

std::string string_in(ConstBytes bytes, Field field)
{
    return std::string(c_string_in(bytes_in(bytes, field)));
}

PrincipalName parse_descriptor(ConstBytes bytes)
{
    return {value_in(bytes, descriptor::provider), string_in(bytes, descriptor::versioned_name)};
}

PrincipalName parse_header(ConstBytes file, std::uint32_t database, const std::string& which)
{
    if (file.size() < header::size || value_in(file, header::magic) != header::magic_number)
        throw Error(Cause::source_damaged, "the " + which + " file has no valid header");
    const ConstBytes principal = bytes_in(file, header::principal);
    if (value_in(principal, descriptor::database) != database)
        throw Error(Cause::source_damaged, "the " + which + " file is another database's");
    return parse_descriptor(principal);
}

Provider parse_provider(ConstBytes entry)
{
    return {value_in(entry, provider_entry::id), value_in(entry, provider_entry::type),
            string_in(entry, provider_entry::name), string_in(entry, provider_entry::options)};
}

bool equal_ignoring_case(std::string_view a, std::string_view b)
{
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
    return std::ranges::equal(a, b, {}, lower, lower);
}

std::optional<WalRecord> parse_rotation(ConstBytes payload, std::uint32_t database)
{
    if (payload.size() < rotation::size || value_in(payload, record_database) != database)
        return std::nullopt;
    const ConstBytes files = payload.subspan(rotation::size);
    const auto map_size = value_in<std::uint64_t>(payload, rotation::map_size);
    if (map_size > files.size() ||
        value_in<std::uint64_t>(payload, rotation::data_size) != files.size() - map_size)
        return std::nullopt;
    try {
        if (auto parsed = parse_key_files(files.first(map_size), files.subspan(map_size), database))
            return KeysRotated{std::move(*parsed)};
        return std::nullopt;
    } catch (const Error&) {
        return std::nullopt; // WAL has checksums, so this is another release's format
    }
}

} // namespace

std::optional<KeyFiles> parse_key_files(ConstBytes map, ConstBytes data, std::uint32_t database)
{
    KeyFiles files{parse_header(map, database, "map"), {}, {}};
    if (parse_header(data, database, "data").versioned_name != files.principal.versioned_name)
        return std::nullopt;
    map = map.subspan(header::size);
    data = data.subspan(header::size);

    const std::size_t count =
        std::min(map.size() / map_entry::size, data.size() / data_entry::size);
    if (map.size() != count * map_entry::size)
        files.flaw = "the data file ends before the map file, or the map file within an entry";
    else if (data.size() != count * data_entry::size)
        files.flaw = "the map file ends before the data file";

    for (std::size_t i = 0; i < count; ++i) {
        const ConstBytes label = map.subspan(i * map_entry::size);
        const ConstBytes key = data.subspan(i * data_entry::size);
        const std::uint32_t kind = value_in(label, map_entry::kind);
        const std::uint32_t key_kind = value_in(key, data_entry::kind);
        const bool is_known =
            key_kind == tuple_level || key_kind == block_level || key_kind == wal_key;
        if (!is_known ||
            (kind != free_kind && (kind != key_kind || value_in(label, map_entry::index) != i)))
            files.flaw = "entry " + std::to_string(i) + " is not valid";
        else if (key_kind == tuple_level)
            files.entries.push_back(
                {kind == free_kind ? KeyEntry::freed : value_in(label, map_entry::file),
                 value_in<WrappedKey>(key, data_entry::wrapped)});
    }
    return files;
}

Secret unwrap_key(const Secret& principal_key, const WrappedKey& wrapped, std::uint32_t database)
{
    // One block of CBC, whose IV is the database's OID and zeros.
    Secret key{ConstBytes(wrapped)};
    AesBlocks(principal_key.bytes().first(key_size), Direction::decrypt).apply(key.bytes());
    store(key.bytes().data(), load<std::uint32_t>(key.bytes().data()) ^ database);
    return key;
}

std::vector<Provider> parse_providers(ConstBytes file)
{
    if (file.size() % provider_entry::size != 0)
        throw Error(Cause::source_damaged, "it ends within a record");
    std::vector<Provider> providers;
    for (std::size_t at = 0; at < file.size(); at += provider_entry::size)
        providers.push_back(parse_provider(file.subspan(at)));
    return providers;
}

std::optional<Secret> find_in_keyring(ConstBytes keyring, std::string_view versioned_name)
{
    for (; keyring.size() >= keyring_entry::size; keyring = keyring.subspan(keyring_entry::size)) {
        if (!equal_ignoring_case(string_in(keyring, keyring_entry::versioned_name), versioned_name))
            continue;
        const std::uint32_t length = value_in(keyring, keyring_entry::key_length);
        if (length < key_size || length > keyring_entry::key.size)
            throw Error(Cause::source_damaged,
                        "key " + in_quotes(versioned_name) + " has an impossible length");
        return Secret(bytes_in(keyring, keyring_entry::key).first(length));
    }
    if (!keyring.empty())
        throw Error(Cause::source_damaged, "it ends within a record");
    return std::nullopt;
}

std::optional<WalRecord> parse_wal_record(std::uint8_t info, ConstBytes payload,
                                          std::uint32_t database)
{
    const auto is_ours = [&](std::size_t size, Field database_field) {
        return payload.size() == size && value_in(payload, database_field) == database;
    };
    switch (static_cast<RecordType>(info & record_type_mask)) {
    case RecordType::key_added:
        if (is_ours(key_added::size, file_name::database) &&
            value_in(payload, key_added::kind) == tuple_level)
            return KeyAdded{value_in(payload, file_name::number),
                            value_in<WrappedKey>(payload, key_added::wrapped),
                            string_in(payload, key_added::versioned_name),
                            parse_descriptor(bytes_in(payload, key_added::principal))};
        break;
    case RecordType::principal_key_set:
        if (is_ours(descriptor::size, descriptor::database))
            return KeyFilesEmptied{parse_descriptor(payload)};
        break;
    case RecordType::extension_created:
        if (is_ours(record_database.size, record_database))
            return KeyFilesEmptied{};
        break;
    case RecordType::rotation:
        return parse_rotation(payload, database);
    case RecordType::provider_added:
        if (is_ours(added_provider.offset + added_provider.size, record_database))
            return parse_provider(bytes_in(payload, added_provider));
        break;
    case RecordType::entry_freed:
        if (is_ours(file_name::size, file_name::database))
            return KeyMoved{value_in(payload, file_name::number)};
        break;
    case RecordType::provider_changed:
        if (is_ours(descriptor::size, descriptor::database))
            return ProviderChanged{parse_descriptor(payload)};
        break;
    default:
        break;
    }
    return std::nullopt;
}

} // namespace tde::pg_tde
