// Well-formed pieces of pg_tde's files and WAL records, for seeds.
#pragma once

#include "target.hpp"

namespace tde::fuzz {

inline constexpr std::uint32_t database = 16384;

// Zeros, but for the given 32-bit words and texts, by offset.
inline Buffer record(std::size_t size,
                     std::initializer_list<std::pair<std::size_t, std::uint32_t>> words,
                     std::initializer_list<std::pair<std::size_t, std::string_view>> texts = {})
{
    Buffer bytes(size);
    for (const auto& [offset, word] : words)
        store(&bytes[offset], word);
    for (const auto& [offset, text] : texts)
        std::ranges::copy(bytes_of(text), &bytes[offset]);
    return bytes;
}

inline Buffer operator+(Buffer first, const Buffer& second)
{
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

inline Buffer principal_descriptor()
{
    return record(552, {{0, database}, {8, 1}}, {{292, "main_1"}});
}

inline Buffer key_file_header()
{
    return record(8, {{0, 0x01454454}}) + principal_descriptor();
}

// A live entry, a freed one and one for a block-level table.
inline Buffer map_file()
{
    return key_file_header() + record(36, {{0, 7}, {4, 1}, {24, 9}, {28, 2}, {32, 2}});
}

inline Buffer data_file()
{
    return key_file_header() + record(72, {{0, 11}, {16, 1}, {24, 12}, {40, 1}, {64, 2}});
}

inline Buffer provider_record()
{
    return record(1160, {{0, 1}, {1156, 1}}, {{4, "ring"}, {132, R"({"path": "ring"})"}});
}

} // namespace tde::fuzz
