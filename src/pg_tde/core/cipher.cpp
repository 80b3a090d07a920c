#include "tdeoutput/pg_tde/core/cipher.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <algorithm>
#include <vector>

namespace tde::pg_tde {
namespace {

[[noreturn]] void throw_undetermined(const char* before, std::size_t column, const char* after)
{
    throw Error(Cause::old_key_undetermined, before + std::to_string(column + 1) + after);
}

[[noreturn]] void throw_unstored_default(std::size_t column)
{
    throw_undetermined("Key column ", column,
                       " was added with a default, and pg_tde does not log whether the "
                       "old key is that default or ciphertext.");
}

struct KeyColumn {
    std::size_t column;
    std::size_t place; // in the old row's data area
};

// The old row's null bitmap is not logged. Alignment never reorders offsets, so a place is
// certain when it is the same with every nullable column NULL and with none.
template <typename Test>
std::vector<KeyColumn> locate_key(Columns columns, const Test& is_key)
{
    while (!columns.empty() && !is_key(columns.size() - 1))
        columns = columns.first(columns.size() - 1);

    std::vector<KeyColumn> key;
    std::size_t earliest = 0;
    std::size_t latest = 0;
    std::size_t last_nullable = 0;
    for (std::size_t i = 0; i < columns.size(); ++i) {
        const Column& column = columns[i];
        if (column.length < 0)
            throw_undetermined("Column ", i,
                               " has a variable length and is in or before the key, so pg_tde "
                               "takes ciphertext for its length.");
        const std::size_t place = align_up(latest, column.alignment);
        latest = place + column.length;
        if (is_key(i)) {
            if (align_up(earliest, column.alignment) != place)
                throw_undetermined("Column ", last_nullable,
                                   " is nullable or dropped and precedes a key column, and pg_tde "
                                   "does not log whether the old row stored it.");
            key.push_back({i, place});
            earliest = latest;
        } else if (column.may_be_null) {
            last_nullable = i;
        } else {
            earliest = align_up(earliest, column.alignment) + column.length;
        }
    }
    return key;
}

} // namespace

void Cipher::apply(const Iv& iv, Bytes data, std::size_t start)
{
    alignas(aes_block_size) std::array<std::uint8_t, 256 * aes_block_size> stream;
    auto counter = static_cast<std::uint32_t>(start / aes_block_size);
    std::size_t skip = start % aes_block_size;

    while (!data.empty()) {
        const std::size_t count = std::min(data.size(), stream.size() - skip);
        const std::size_t needed = align_up(skip + count, aes_block_size);
        for (std::size_t at = 0; at < needed; at += aes_block_size) {
            store(&stream[at], iv);
            store(&stream[at + sizeof iv], counter++);
        }
        aes_.apply({stream.data(), needed});
        xor_bytes(data.data(), &stream[skip], data.data(), count);
        data = data.subspan(count);
        skip = 0;
    }
}

void Cipher::apply_to_row(Position position, Bytes data, std::size_t start)
{
    Iv iv{};
    store(iv.data(), __builtin_bswap32(position.block));
    store(&iv[4], __builtin_bswap16(position.offset));
    apply(iv, data, start);
}

void Cipher::apply_to_value(std::uint32_t value_id, bool is_compressed, Bytes stored)
{
    Iv iv{};
    store(iv.data(), value_id);
    // The word with a compressed value's raw size and method is left in the clear.
    const std::size_t clear = is_compressed ? std::min<std::size_t>(4, stored.size()) : 0;
    apply(iv, stored.subspan(clear), 0);
}

void check_old_keys(Columns columns, std::span<const bool> is_key)
{
    for (const KeyColumn key : locate_key(columns, [&](std::size_t i) { return is_key[i]; }))
        if (!columns[key.column].unstored_default.empty())
            throw_unstored_default(key.column);
}

void decrypt_old_key(Cipher& cipher, Position old_position, const RowImage& key, Columns columns)
{
    constexpr const char* misfit = "The old key does not fit the table's columns.";
    if (key.column_count() > columns.size())
        throw Error(Cause::row_damaged, misfit);
    std::size_t in_image = 0;
    for (const auto [index, place] : locate_key(columns.first(key.column_count()),
                                                [&](std::size_t i) { return !key.is_null(i); })) {
        const Column& column = columns[index];
        in_image = align_up(in_image, column.alignment);
        if (in_image + column.length > key.data().size())
            throw Error(Cause::row_damaged, misfit);
        const Bytes piece = key.data().subspan(in_image, column.length);
        if (std::ranges::equal(piece, column.unstored_default))
            throw_unstored_default(index);
        cipher.apply_to_row(old_position, piece, place);
        in_image += column.length;
    }
}

} // namespace tde::pg_tde
