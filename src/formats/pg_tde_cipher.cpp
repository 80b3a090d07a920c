#include "tdeoutput/formats/pg_tde_cipher.hpp"

#include "tdeoutput/core/failure.hpp"

#include <algorithm>

namespace tde::pg_tde {
namespace {

[[noreturn]] void throw_undetermined(const char* before, std::size_t column, const char* after)
{
    throw Error(Cause::old_key_undetermined, before + std::to_string(column + 1) + after);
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

void decrypt_old_key(Cipher& cipher, Position old_position, const RowImage& key, Columns columns)
{
    constexpr const char* misfit = "The old key does not fit the table's columns.";
    if (key.column_count() > columns.size())
        throw Error(Cause::row_damaged, misfit);
    std::size_t end = key.column_count();
    while (end > 0 && key.is_null(end - 1))
        --end;

    // The old row's null bitmap is not logged. Alignment never reorders offsets, so a place is
    // certain when it is the same with every nullable column NULL and with none.
    std::size_t earliest = 0;
    std::size_t latest = 0;
    std::size_t in_image = 0;
    std::size_t last_nullable = 0;
    for (std::size_t i = 0; i < end; ++i) {
        const Column& column = columns[i];
        if (column.length < 0)
            throw_undetermined("Column ", i,
                               " has a variable length and is in or before the key, so pg_tde "
                               "took ciphertext for its length.");
        const auto length = static_cast<std::size_t>(column.length);
        const std::size_t place = align_up(latest, column.alignment);
        latest = place + length;
        if (key.is_null(i)) {
            if (column.may_be_null)
                last_nullable = i;
            else
                earliest = align_up(earliest, column.alignment) + length;
            continue;
        }

        if (align_up(earliest, column.alignment) != place)
            throw_undetermined("Column ", last_nullable,
                               " is nullable or dropped and precedes a key column, and pg_tde "
                               "does not log whether the old row stored it.");
        earliest = latest;
        in_image = align_up(in_image, column.alignment);
        if (in_image + length > key.data().size())
            throw Error(Cause::row_damaged, misfit);
        const Bytes piece = key.data().subspan(in_image, length);
        if (std::ranges::equal(piece, column.unstored_default))
            throw_undetermined("Key column ", i,
                               " was added with a default, and pg_tde does not log whether the "
                               "old key is that default or ciphertext.");
        cipher.apply_to_row(old_position, piece, place);
        in_image += length;
    }
}

} // namespace tde::pg_tde
