// Views of bytes. Every header of the server-free core starts from this one.
#pragma once

#ifdef POSTGRES_H
#error "the core knows nothing of the server; glue code includes tdeoutput/pg/server.hpp"
#endif

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace tde {

static_assert(std::endian::native == std::endian::little, "the stored formats are little-endian");

using Bytes = std::span<std::uint8_t>;
using ConstBytes = std::span<const std::uint8_t>;

template <typename T>
T load(const std::uint8_t* from) noexcept
{
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <typename T>
void store(std::uint8_t* to, T value) noexcept
{
    std::memcpy(to, &value, sizeof value);
}

constexpr std::size_t align_up(std::size_t offset, std::size_t alignment) noexcept
{
    return (offset + alignment - 1) & ~(alignment - 1);
}

inline Bytes bytes_at(void* data, std::size_t size) noexcept
{
    return {static_cast<std::uint8_t*>(data), size};
}

inline ConstBytes bytes_at(const void* data, std::size_t size) noexcept
{
    return {static_cast<const std::uint8_t*>(data), size};
}

inline ConstBytes bytes_of(std::string_view text) noexcept
{
    return bytes_at(text.data(), text.size());
}

inline std::string_view text_of(ConstBytes bytes) noexcept
{
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A fixed-width field that ends at its first NUL, or has none when it is full.
inline std::string_view c_string_in(ConstBytes field) noexcept
{
    const std::string_view text = text_of(field);
    return text.substr(0, text.find('\0'));
}

// out = a XOR b. `out` may be `a`.
inline void xor_bytes(const std::uint8_t* a, const std::uint8_t* b, std::uint8_t* out,
                      std::size_t size) noexcept
{
    using Block = std::uint64_t __attribute__((vector_size(16)));
    std::size_t i = 0;
    for (; i + sizeof(Block) <= size; i += sizeof(Block))
        store(out + i, load<Block>(a + i) ^ load<Block>(b + i));
    for (; i < size; ++i)
        out[i] = a[i] ^ b[i];
}

} // namespace tde
