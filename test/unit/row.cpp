#include "tdeoutput/core/formats/row.hpp"

#include "support.hpp"

using namespace tde;
using namespace tde::test;

namespace {

constexpr Column int2{2, 2, true, {}};
constexpr Column int4{4, 4, true, {}};
constexpr Column int8{8, 8, true, {}};
constexpr Column text{Column::varlena, 4, true, {}};

bool fits(Buffer image, const std::vector<Column>& columns)
{
    const std::optional<RowImage> row = RowImage::parse(image);
    return row && row_is_well_formed(*row, columns);
}

// Lays out random values as the server would.
Buffer form_row(Random& random, const std::vector<Column>& columns)
{
    Buffer bitmap((columns.size() + 7) / 8);
    Buffer data;
    for (std::size_t i = 0; i < columns.size(); ++i) {
        if (random.below(5) == 0)
            continue;
        bitmap[i / 8] |= 1U << (i % 8);
        const bool is_varlena = columns[i].length == Column::varlena;
        Buffer value = random.bytes(is_varlena ? 1 + random.below(250) : columns[i].length);
        if (is_varlena && value.size() < 128) {
            value[0] = static_cast<std::uint8_t>(value.size() << 1 | 1);
        } else {
            data.resize(align_up(data.size(), columns[i].alignment));
            if (is_varlena)
                store(value.data(), static_cast<std::uint32_t>(value.size() << 2));
        }
        data.insert(data.end(), value.begin(), value.end());
    }
    const std::size_t header_size = align_up(23 + bitmap.size(), 8);
    Buffer image{static_cast<std::uint8_t>(columns.size()), 0, 1, 0,
                 static_cast<std::uint8_t>(header_size)};
    image.insert(image.end(), bitmap.begin(), bitmap.end());
    image.resize(header_size - RowImage::omitted_size);
    image.insert(image.end(), data.begin(), data.end());
    return image;
}

} // namespace

TEST_CASE("a row must be exactly its columns")
{
    const Buffer row = hex("0400 0208 18 00 010000000d68656c6c6f0d776f726c64 0500");
    CHECK(fits(row, {int4, text, text, int2}));
    CHECK(fits(row, {int4, text, text, int2, int8})); // a column added since
    CHECK_FALSE(fits(row, {int4, text, text}));
    CHECK_FALSE(fits(row, {int4, text, text, int4}));
}

TEST_CASE("padding must be zero")
{
    CHECK(fits(hex("0200 0000 18 00 01000000 00000000 0200000000000000"), {int4, int8}));
    CHECK_FALSE(fits(hex("0200 0000 18 00 01000000 00000100 0200000000000000"), {int4, int8}));
}

TEST_CASE("the only pointers on a page are TOAST pointers, and the header announces them")
{
    const std::string pointer = "44100000 40100000 47410000 3c410000";
    CHECK(fits(hex("0100 0600 18 00 0112" + pointer), {text}));
    CHECK_FALSE(fits(hex("0100 0200 18 00 0112" + pointer), {text}));
    CHECK_FALSE(fits(hex("0100 0600 18 00 0101 4410000040100000"), {text})); // an address
    CHECK_FALSE(fits(hex("0100 0600 18 00 0541"), {text}));
}

TEST_CASE("a header that contradicts itself is refused")
{
    for (const char* digits :
         {"", "0100 0000", "0100 0000 18", "0100 0000 10 00", "ff07 0100 18 00"}) {
        Buffer image = hex(digits);
        CHECK_FALSE(RowImage::parse(image));
    }
}

TEST_CASE("random rows fit, and stop fitting when cut or extended")
{
    Random random;
    for (int round = 0; round < 2000; ++round) {
        std::vector<Column> columns(1 + random.below(40));
        for (Column& column : columns)
            column = std::array{int2, int4, int8, text, text}[random.below(5)];
        Buffer row = form_row(random, columns);
        REQUIRE(fits(row, columns));
        REQUIRE_FALSE(fits(copy_of(ConstBytes(row).first(random.below(row.size()))), columns));
        row.push_back(0);
        REQUIRE_FALSE(fits(row, columns));
    }
}
