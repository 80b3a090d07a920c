#include "tdeoutput/core/formats/old_row_message.hpp"

#include "support.hpp"
#include "tdeoutput/core/formats/logical_message.hpp"

using namespace tde;
using namespace tde::test;
using Catch::Contains;
using Header = LogicalMessage::Header;

namespace {

constexpr std::size_t max_key_columns = 3;

Buffer record_of(std::string_view prefix, const std::string& content, std::uint32_t database = 0)
{
    const Buffer bytes = hex(content);
    Buffer record(sizeof(Header) + prefix.size() + 1 + bytes.size());
    store(record.data(), Header{database, 1, prefix.size() + 1, bytes.size()});
    std::ranges::copy(prefix, &record[sizeof(Header)]);
    std::ranges::copy_backward(bytes, record.end());
    return record;
}

std::string flaw_in(const Buffer& record)
{
    return flaw_text(OldRowMessage().read(record, max_key_columns));
}

} // namespace

TEST_CASE("a message of ours gives an old chunk or key columns")
{
    const Buffer chunk = record_of("tde_heap.1", "05000000 07000000 02000000 AB");
    OldRowMessage message;
    REQUIRE(flaw_text(message.read(chunk, max_key_columns)).empty());
    CHECK_FALSE(message.key_columns);
    CHECK(required(message.chunk).header.value_id == 7);
    CHECK(copy_of(required(message.chunk).sealed) == hex("AB"));

    const Buffer key = record_of("tde_heap.k", "05000000 0100 0400 0900");
    REQUIRE(flaw_text(message.read(key, max_key_columns)).empty());
    const OldKeyColumns columns = required(message.key_columns);
    CHECK(columns.database == 5);
    REQUIRE(columns.count() == 3);
    CHECK(columns[2] == 9);
}

TEST_CASE("a user's message is neither ours nor malformed, whatever its prefix")
{
    const Buffer record =
        record_of(GENERATE("tde_heap.1", "tde_heap.k", ""), GENERATE("", "050000000100"), 5);
    OldRowMessage message;
    CHECK(flaw_text(message.read(record, max_key_columns)).empty());
    CHECK_FALSE(message.chunk);
    CHECK_FALSE(message.key_columns);
}

TEST_CASE("a logical message whose sizes are wrong is refused with its cause")
{
    const auto with_sizes = [](std::size_t prefix_size, std::size_t content_size) {
        Buffer record = record_of("abc", "0000");
        store(record.data(), Header{0, 1, prefix_size, content_size});
        return flaw_in(record);
    };
    CHECK(with_sizes(4, 2).empty());
    CHECK_THAT(with_sizes(4, 3), Contains("do not add up"));
    CHECK_THAT(with_sizes(7, SIZE_MAX), Contains("do not add up"));
    for (const std::size_t prefix_size : {0, 3, 5})
        CHECK_THAT(with_sizes(prefix_size, 6 - prefix_size), Contains("NUL"));
    CHECK_THAT(flaw_in(Buffer(sizeof(Header) - 1)), Contains("shorter"));
}

TEST_CASE("a malformed message of ours is refused with its cause")
{
    CHECK_THAT(flaw_in(record_of("tde_heap.1", "05000000 07000000 020000")), Contains("chunk"));
    for (const char* content : {"0500", "05000000 01"})
        CHECK_THAT(flaw_in(record_of("tde_heap.k", content)), Contains("cut short"));
    CHECK_THAT(flaw_in(record_of("tde_heap.k", "05000000 0100 0200 0300 0400")), Contains("more"));
    for (const std::string numbers : {"0000", "FFFF", "0200 0200", "0200 0100"})
        CHECK_THAT(flaw_in(record_of("tde_heap.k", "05000000" + numbers)), Contains("ascend"));
}
