// The decoder's private messages as a spill file may return them, against plain models.

#include "../cursor.hpp"
#include "tdeoutput/core/formats/chunks.hpp"
#include "tdeoutput/core/formats/row_pack.hpp"

#include <tuple>

namespace tde::fuzz {
namespace {

// The action, the old tuple and the new one.
using Change = std::tuple<std::uint64_t, Buffer, Buffer>;

Buffer model_tuple(Cursor& bytes, std::uint64_t size)
{
    refuse_unless(size == 0 || size >= 23);
    const Buffer tuple = bytes.take(size);
    bytes.align(8);
    return tuple;
}

std::vector<Change> model_pack(Cursor bytes)
{
    std::vector<Change> changes;
    while (bytes.left() > 0) {
        bytes.take(24);
        const auto old_size = bytes.number(2);
        const auto new_size = bytes.number(2);
        const auto action = bytes.number(4) >> 16 & 0xFF;
        const bool has_old = old_size > 0;
        const bool has_new = new_size > 0;
        refuse_unless((action == 0 && !has_old && has_new) || (action == 1 && has_new) ||
                      (action == 2 && has_old && !has_new));
        changes.push_back(
            Change{action, model_tuple(bytes, old_size), model_tuple(bytes, new_size)});
    }
    return changes;
}

std::optional<std::vector<Change>> parsed_pack(ConstBytes rest)
{
    std::vector<Change> changes;
    for (PackedRow row{}; !rest.empty(); rest = rest.subspan(row.size())) {
        if (row.read(rest) != nullptr)
            return std::nullopt;
        changes.emplace_back(row.action,
                             copy_of(rest.subspan(PackedRow::old_tuple_at(), row.old_size)),
                             copy_of(rest.subspan(row.new_tuple_at(), row.new_size)));
    }
    return changes;
}

Buffer packed(PackedRow::Action action, std::uint16_t old_size, std::uint16_t new_size)
{
    const PackedRow row{1, {2, 3, 4}, 5, old_size, new_size, 0, action, 1};
    Buffer bytes(row.size(), 'x');
    store(bytes.data(), row);
    return bytes;
}

} // namespace

std::vector<Seed> seeds()
{
    const ChunkHeader chunk{ChunkHeader::withdraw_all, 1, 2, 3, 4};
    return {
        Seed().rest(bytes_at(&chunk, sizeof chunk)), Seed().rest(packed(PackedRow::insert, 0, 23)),
        Seed().rest(packed(PackedRow::update, 24, 41)).rest(packed(PackedRow::deletion, 23, 0))};
}

void examine(Input& input)
{
    const Buffer message = input.rest();
    require(parsed_pack(message) == verdict_of([&] { return model_pack(Cursor(message)); }),
            "a pack reads as in the model");
    ChunkHeader chunk{};
    require((chunk.read(message) == nullptr) ==
                (message.size() >= 20 && Cursor(message).number(4) <= 2),
            "a chunk has a whole header of a known kind");
}

} // namespace tde::fuzz
