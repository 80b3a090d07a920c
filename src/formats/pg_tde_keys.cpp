#include "tdeoutput/formats/pg_tde_keys.hpp"

#include "tdeoutput/core/failure.hpp"
#include "tdeoutput/crypto/aes.hpp"

#include <algorithm>

namespace tde::pg_tde {
namespace {

constexpr std::uint32_t file_magic = 0x01454454;
constexpr std::size_t descriptor_size = 552;
constexpr std::size_t header_size = 8 + descriptor_size;
constexpr std::size_t map_entry_size = 12;
constexpr std::size_t data_entry_size = 24;
constexpr std::size_t provider_size = 1160;
constexpr std::size_t keyring_entry_size = 292;
constexpr std::size_t versioned_name_size = 260;
constexpr std::size_t key_size = sizeof(WrappedKey);

enum Kind : std::uint8_t { free_kind = 0, tuple_level = 1, block_level = 2, wal_key = 4 };

std::uint32_t word_at(ConstBytes bytes, std::size_t offset)
{
    return load<std::uint32_t>(&bytes[offset]);
}

std::string string_at(ConstBytes bytes, std::size_t offset, std::size_t size)
{
    return std::string(c_string_in(bytes.subspan(offset, size)));
}

PrincipalName parse_descriptor(ConstBytes descriptor)
{
    return {word_at(descriptor, 8), string_at(descriptor, 292, versioned_name_size)};
}

PrincipalName parse_header(ConstBytes file, std::uint32_t database, const std::string& which)
{
    if (file.size() < header_size || word_at(file, 0) != file_magic)
        throw Error(Cause::source_damaged, "the " + which + " file has no valid header");
    if (word_at(file, 8) != database)
        throw Error(Cause::source_damaged, "the " + which + " file is another database's");
    return parse_descriptor(file.subspan(8));
}

Provider parse_provider(ConstBytes record)
{
    return {word_at(record, 0), word_at(record, 1156), string_at(record, 4, 128),
            string_at(record, 132, 1024)};
}

bool equal_ignoring_case(std::string_view a, std::string_view b)
{
    const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
    return std::ranges::equal(a, b, {}, lower, lower);
}

std::optional<KeyRecord> parse_rotation(ConstBytes payload, std::uint32_t database)
{
    constexpr std::size_t fixed_size = 24;
    if (payload.size() < fixed_size || word_at(payload, 0) != database)
        return std::nullopt;
    const ConstBytes files = payload.subspan(fixed_size);
    const auto map_size = load<std::uint64_t>(&payload[8]);
    if (map_size > files.size() || load<std::uint64_t>(&payload[16]) != files.size() - map_size)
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
    map = map.subspan(header_size);
    data = data.subspan(header_size);

    const std::size_t count = std::min(map.size() / map_entry_size, data.size() / data_entry_size);
    if (map.size() != count * map_entry_size)
        files.flaw = "the data file ends before the map file, or the map file within an entry";
    else if (data.size() != count * data_entry_size)
        files.flaw = "the map file ends before the data file";

    for (std::size_t i = 0; i < count; ++i) {
        const ConstBytes label = map.subspan(i * map_entry_size);
        const ConstBytes key = data.subspan(i * data_entry_size);
        const std::uint32_t kind = word_at(label, 4);
        const std::uint32_t key_kind = word_at(key, key_size);
        const bool is_known =
            key_kind == tuple_level || key_kind == block_level || key_kind == wal_key;
        if (!is_known || (kind != free_kind && (kind != key_kind || word_at(label, 8) != i)))
            files.flaw = "entry " + std::to_string(i) + " is not valid";
        else if (key_kind == tuple_level)
            files.entries.push_back({kind == free_kind ? KeyEntry::freed : word_at(label, 0),
                                     load<WrappedKey>(key.data())});
    }
    return files;
}

Secret unwrap_key(const Secret& principal_key, const WrappedKey& wrapped, std::uint32_t database)
{
    // One block of CBC, whose IV is the database's OID and zeros.
    Secret key{ConstBytes(wrapped)};
    AesBlocks(principal_key.bytes().first(key_size), AesBlocks::Direction::decrypt)
        .apply(key.bytes());
    store(key.bytes().data(), word_at(key.bytes(), 0) ^ database);
    return key;
}

std::vector<Provider> parse_providers(ConstBytes file)
{
    if (file.size() % provider_size != 0)
        throw Error(Cause::source_damaged, "it ends within a record");
    std::vector<Provider> providers;
    for (std::size_t at = 0; at < file.size(); at += provider_size)
        providers.push_back(parse_provider(file.subspan(at)));
    return providers;
}

std::optional<Secret> find_in_keyring(ConstBytes keyring, std::string_view versioned_name)
{
    for (; keyring.size() >= keyring_entry_size; keyring = keyring.subspan(keyring_entry_size)) {
        if (!equal_ignoring_case(c_string_in(keyring.first(256)), versioned_name))
            continue;
        const std::uint32_t length = word_at(keyring, 288);
        if (length < key_size || length > 32)
            throw Error(Cause::source_damaged,
                        "key " + in_quotes(versioned_name) + " has an impossible length");
        return Secret(keyring.subspan(256, length));
    }
    if (!keyring.empty())
        throw Error(Cause::source_damaged, "it ends within a record");
    return std::nullopt;
}

std::optional<KeyRecord> parse_key_record(std::uint8_t info, ConstBytes payload,
                                          std::uint32_t database)
{
    const auto is_ours = [&](std::size_t size, std::size_t database_offset) {
        return payload.size() == size && word_at(payload, database_offset) == database;
    };
    switch (info & 0xF0) {
    case 0x00:
        if (is_ours(1120, 4) && word_at(payload, 552) == tuple_level)
            return KeyAdded{word_at(payload, 8), load<WrappedKey>(&payload[536]),
                            string_at(payload, 276, versioned_name_size),
                            parse_descriptor(payload.subspan(568))};
        break;
    case 0x10:
        if (is_ours(descriptor_size, 0))
            return KeyFilesEmptied{parse_descriptor(payload)};
        break;
    case 0x20:
        if (is_ours(4, 0))
            return KeyFilesEmptied{};
        break;
    case 0x30:
        return parse_rotation(payload, database);
    case 0x40:
        if (is_ours(16 + provider_size, 0))
            return parse_provider(payload.subspan(16));
        break;
    case 0x50:
        if (is_ours(12, 4))
            return KeyMoved{word_at(payload, 8)};
        break;
    case 0x60:
        if (is_ours(descriptor_size, 0))
            return ProviderChanged{parse_descriptor(payload)};
        break;
    default:
        break;
    }
    return std::nullopt;
}

} // namespace tde::pg_tde
