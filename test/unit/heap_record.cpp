#include "tdeoutput/core/formats/heap_record.hpp"

#include "support.hpp"

using namespace tde;
using namespace tde::test;
using namespace std::string_literals;
using Catch::Contains;
using heap_record::Kind;

namespace {

constexpr const char* image = "0100 0008 18";

// Two rows with 0 and 1 bytes of data. The first is padded.
constexpr const char* two_rows = "0000 0100 0008 18 00  0100 0100 0008 18 AB";

std::string flaw_in(Kind kind, const std::string& main_data, const std::string& block_data)
{
    return flaw_text(heap_record::Rows().read(kind, hex(main_data), hex(block_data)));
}

} // namespace

TEST_CASE("a multi-insert gives each row with its offset")
{
    const Kind kind = GENERATE(Kind::multi_insert, Kind::multi_insert_on_new_page);
    const bool has_offsets = kind == Kind::multi_insert;
    const Buffer main_data = hex(has_offsets ? "0800 0200 0700 0900" : "0800 0200");
    const Buffer block_data = hex(two_rows);
    heap_record::Rows rows;
    REQUIRE(flaw_text(rows.read(kind, main_data, block_data)).empty());
    REQUIRE(rows.row_count == 2);
    CHECK_FALSE(rows.ends_batch);
    const heap_record::Row first = rows.next_row();
    const heap_record::Row second = rows.next_row();
    CHECK(copy_of(first.image) == hex(image));
    CHECK(copy_of(second.image) == hex(image + "AB"s));
    CHECK(first.offset == (has_offsets ? 7 : 1));
    CHECK(second.offset == (has_offsets ? 9 : 2));
}

TEST_CASE("an update gives its old and its new row")
{
    const Buffer main_data = hex("00000000 0300 00 18 00000000 0400"s + image + "01");
    const Buffer block_data = hex(image + "02"s);
    heap_record::Rows rows;
    REQUIRE(flaw_text(rows.read(Kind::update, main_data, block_data)).empty());
    REQUIRE(rows.row_count == 1);
    const heap_record::Row row = rows.next_row();
    CHECK(copy_of(row.image) == block_data);
    CHECK(row.offset == 4);
    CHECK(copy_of(rows.old.image) == hex(image + "01"s));
    CHECK(rows.old.offset == 3);
}

TEST_CASE("a record that is not logged for decoding needs no row, and has none")
{
    const Kind kind = GENERATE(Kind::insert, Kind::multi_insert, Kind::update, Kind::deletion);
    heap_record::Rows rows;
    CHECK(flaw_text(rows.read(kind, Buffer(14, 1), {})).empty());
    CHECK(rows.row_count == 0);
}

TEST_CASE("a malformed heap record is refused with its cause")
{
    CHECK_THAT(flaw_in(Kind::insert, "0100", image), Contains("header of its kind"));
    CHECK_THAT(flaw_in(Kind::multi_insert, "0800 02", two_rows), Contains("header of its kind"));
    CHECK_THAT(flaw_in(Kind::update, "00000000 0300 00 10 00000000 04", image),
               Contains("header of its kind"));
    CHECK_THAT(flaw_in(Kind::deletion, "00000000 0300 00", ""), Contains("header of its kind"));

    CHECK_THAT(flaw_in(Kind::insert, "0100 08", "0100 0008"), Contains("new row"));
    CHECK_THAT(flaw_in(Kind::update, "00000000 0300 00 14 00000000 0400 0100 0008", image),
               Contains("old row"));
    CHECK_THAT(flaw_in(Kind::deletion, "00000000 0300 00 02", ""), Contains("old row"));

    CHECK_THAT(flaw_in(Kind::multi_insert, "0800 0200 0700", two_rows), Contains("fewer offsets"));
    const Kind fresh = Kind::multi_insert_on_new_page;
    CHECK_THAT(flaw_in(fresh, "0800 0300", two_rows), Contains("fewer rows"));
    CHECK_THAT(flaw_in(fresh, "0800 0100", two_rows), Contains("do not end"));
    CHECK_THAT(flaw_in(fresh, "0800 0100", "FFFF"s + image), Contains("do not end"));
}

TEST_CASE("a TOAST row has its value id and number before its content")
{
    Buffer bytes = hex(image + "00 07000000 02000000 14000000 AB"s);
    heap_record::ToastRow row;
    REQUIRE(flaw_text(row.read(bytes)).empty());
    CHECK(row.value_id == 7);
    CHECK(row.number == 2);
    CHECK(copy_of(row.content) == hex("AB"));
    bytes.resize(bytes.size() - 2);
    CHECK_THAT(flaw_text(row.read(bytes)), Contains("too short"));
}
