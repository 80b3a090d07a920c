// Decrypted rows and pg_tde's old keys, against any columns.

#include "../target.hpp"
#include "tdeoutput/pg_tde/core/cipher.hpp"

namespace tde::fuzz {
namespace {

constexpr std::array<std::uint8_t, 4> default_value{7, 0, 0, 0};
constexpr std::array<Column, 10> types{{{1, 1, false, {}},
                                        {2, 2, false, {}},
                                        {4, 4, false, {}},
                                        {8, 8, false, {}},
                                        {Column::varlena, 4, false, {}},
                                        {Column::varlena, 8, false, {}},
                                        {Column::c_string, 1, false, {}},
                                        {6, 2, false, {}},
                                        {64, 1, false, {}},
                                        {4, 4, false, default_value}}};

// Steps through a row as trustingly as the server does, and returns where that ends.
std::size_t end_for_the_server(const RowImage& row, Columns columns)
{
    const ConstBytes data = row.data();
    std::size_t at = 0;
    for (std::size_t i = 0; i < row.column_count(); ++i) {
        if (row.is_null(i))
            continue;
        const Column& column = columns[i];
        if (column.length != Column::varlena || data[at] == 0)
            at = align_up(at, column.alignment);
        if (column.length > 0)
            at += column.length;
        else if (column.length == Column::c_string)
            at += std::strlen(text_of(data.subspan(at)).data()) + 1;
        else if (data[at] == 1) {
            require(data[at + 1] == 18, "a pointer is to the disk, never into memory");
            at += 18;
        } else
            at += (data[at] & 1) != 0 ? data[at] >> 1 : load<std::uint32_t>(&data[at]) >> 2;
    }
    return at;
}

} // namespace

std::vector<Seed> seeds()
{
    const auto seed = [](const Buffer& columns, const Buffer& image) {
        return Seed().piece(columns).rest(image);
    };
    Buffer with_pointer{2, 0, 4, 0, 24, 0, 1, 1, 18};
    with_pointer.resize(with_pointer.size() + 16);
    return {seed({2, 4, 6}, {3, 0, 0, 0, 24, 0, 1, 0, 0, 0, 7, 'a', 'b', 'c', 0}),
            seed({0x80, 1, 9}, {3, 0, 1, 0, 24, 6, 1, 0, 0, 0, 2, 0, 0, 0}),
            seed({0, 4}, {2, 0, 0, 0, 24, 0, 1, 0, 0, 0, 38, 0, 0, 0, 9, 0, 0, 0, 1}),
            seed({0, 4}, with_pointer)};
}

void examine(Input& input)
{
    std::vector<Column> columns;
    for (const std::uint8_t code : input.piece()) {
        columns.push_back(types[(code & 0x7F) % types.size()]);
        columns.back().may_be_null = (code & 0x80) != 0;
    }
    Buffer image = input.rest();
    const std::optional<RowImage> row = RowImage::parse(image);
    if (!row)
        return;
    if (row_is_well_formed(*row, columns))
        require(end_for_the_server(*row, columns) == row->data().size(),
                "the server would stay within a row that we pass");

    static pg_tde::Cipher cipher(Buffer(16));
    accepts([&] { pg_tde::decrypt_old_key(cipher, {1, 1}, *row, columns); });
}

} // namespace tde::fuzz
