#include "tdeoutput/core/formats/chunks.hpp"

#include "support.hpp"

#include <limits>
#include <list>

using namespace tde;
using namespace tde::test;

namespace {

struct Blocks {
    using Datum = void;

    void* allocate(std::size_t size) { return blocks.emplace_back(size).data(); }
    void* resize(void* block, std::size_t size)
    {
        Buffer& found = *std::ranges::find(blocks, block, [](Buffer& b) { return b.data(); });
        found.resize(size);
        return found.data();
    }
    void free_all() { blocks.clear(); }

    std::list<Buffer> blocks;
};

bool add(JoinedValues<Blocks>& values, std::uint32_t value_id, std::int32_t number,
         std::string_view content = "x")
{
    return values.add({ChunkHeader::of_new_row, 0, 0, value_id, number}, 0, bytes_of(content));
}

} // namespace

TEST_CASE("joined values are found in any order, until they are cleared")
{
    JoinedValues<Blocks> values;
    for (std::uint32_t id = 0; id < 40; ++id)
        REQUIRE((add(values, id, 0, "a") && add(values, id, 1, std::string(id, 'b'))));
    for (const std::uint32_t id : {39, 0, 20, 19, 21}) {
        const auto* value = values.find(ChunkHeader::of_new_row, id);
        REQUIRE(value != nullptr);
        CHECK(text_of(value->stored()) == "a" + std::string(id, 'b'));
    }
    CHECK(values.find(ChunkHeader::of_old_row, 1) == nullptr);
    values.clear();
    CHECK(values.find(ChunkHeader::of_new_row, 1) == nullptr);
}

TEST_CASE("a chunk out of order is refused, whatever its number")
{
    using Limits = std::numeric_limits<std::int32_t>;
    JoinedValues<Blocks> values;
    CHECK_FALSE(add(values, 7, 1));
    CHECK(add(values, 7, 0));
    CHECK_FALSE(add(values, 8, 1));
    for (const std::int32_t number : {2, -1, Limits::min(), Limits::max()})
        CHECK_FALSE(add(values, 7, number));
    CHECK(add(values, 7, 1));
}
