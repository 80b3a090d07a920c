#include "support.hpp"
#include "tdeoutput/core/formats/chunks.hpp"
#include "tdeoutput/core/formats/row_pack.hpp"

#include <set>

using namespace tde;
using namespace tde::test;
using Catch::Contains;

namespace {

std::string flaw_in(PackedRow::Action action, std::uint16_t old_size, std::uint16_t new_size,
                    std::size_t pack_size = 100)
{
    Buffer pack(sizeof(PackedRow));
    store(pack.data(), PackedRow{1, {2, 3, 4}, 5, old_size, new_size, 0, action, 1});
    pack.resize(pack_size);
    return flaw_text(PackedRow().read(pack));
}

} // namespace

TEST_CASE("a packed row must lie within its pack, with its padding")
{
    CHECK(flaw_in(PackedRow::update, 23, 25, 32 + 24 + 32).empty());
    CHECK_THAT(flaw_in(PackedRow::update, 23, 25, 32 + 24 + 31), Contains("within a row"));
    CHECK_THAT(flaw_in(PackedRow::insert, 0, 23, 31), Contains("header"));
}

TEST_CASE("a packed row has the tuples of its kind of change, each with a whole header")
{
    const auto action = PackedRow::Action{GENERATE(range<std::uint8_t>(0, 4))};
    const int old_size = GENERATE(0, 22, 23);
    const int new_size = GENERATE(0, 22, 23);
    const std::set<std::array<int, 3>> proper{{0, 0, 23}, {1, 0, 23}, {1, 23, 23}, {2, 23, 0}};
    CHECK(flaw_in(action, old_size, new_size).empty() ==
          proper.contains({action, old_size, new_size}));
}

TEST_CASE("a queued chunk has a whole header of a known kind")
{
    Buffer message = hex("02000000 00000000 00000000 07000000 01000000");
    ChunkHeader chunk{};
    REQUIRE(flaw_text(chunk.read(message)).empty());
    CHECK(chunk.value_id == 7);
    CHECK_THAT(flaw_text(chunk.read(Bytes(message).first(19))), Contains("shorter"));
    message[0] = 3;
    CHECK_THAT(flaw_text(chunk.read(message)), Contains("kind"));
}
