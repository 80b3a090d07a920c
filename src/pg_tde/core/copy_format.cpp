#include "tdeoutput/pg_tde/core/copy_format.hpp"

#include <algorithm>

namespace tde::pg_tde {
namespace {

constexpr std::uint32_t version = 1;

struct Header {
    std::uint32_t version;
    std::uint32_t provider;
    std::uint64_t lsn;
    std::uint32_t name_size;
    std::uint32_t entry_count;
};
static_assert(sizeof(Header) == 24 && sizeof(KeyEntry) == 20);

} // namespace

std::vector<std::uint8_t> serialize(const CopiedEntries& kept)
{
    const ConstBytes name = bytes_of(kept.principal.versioned_name);
    const ConstBytes entries =
        bytes_at(kept.entries.data(), kept.entries.size() * sizeof(KeyEntry));
    std::vector<std::uint8_t> bytes(sizeof(Header) + name.size() + entries.size());
    store(bytes.data(), Header{version, kept.principal.provider, kept.lsn,
                               static_cast<std::uint32_t>(name.size()),
                               static_cast<std::uint32_t>(kept.entries.size())});
    std::ranges::copy(entries, std::ranges::copy(name, bytes.begin() + sizeof(Header)).out);
    return bytes;
}

std::optional<CopiedEntries> parse_copied_entries(ConstBytes bytes)
{
    if (bytes.size() < sizeof(Header))
        return std::nullopt;
    const auto header = load<Header>(bytes.data());
    const std::size_t first_entry = sizeof(Header) + header.name_size;
    if (header.version != version ||
        bytes.size() != first_entry + header.entry_count * sizeof(KeyEntry))
        return std::nullopt;
    const std::string name(text_of(bytes.subspan(sizeof(Header), header.name_size)));
    CopiedEntries kept{header.lsn, {header.provider, name}, {}};
    for (std::size_t at = first_entry; at < bytes.size(); at += sizeof(KeyEntry))
        kept.entries.push_back(load<KeyEntry>(&bytes[at]));
    return kept;
}

} // namespace tde::pg_tde
