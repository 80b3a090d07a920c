// TOAST chunks in any order, joined and opened, against a plain model.

#include "../target.hpp"
#include "tdeoutput/core/formats/chunks.hpp"
#include "tdeoutput/pg_tde/core/cipher.hpp"

#include <map>

namespace tde::fuzz {
namespace {

constexpr std::size_t chunk_size = 64;

// Every block is exact and moves when it grows, so that ASan sees a stale or stray pointer.
struct ExactMemory {
    using Datum = std::uint8_t;

    void* allocate(std::size_t size)
    {
        Buffer block(size);
        void* start = block.data();
        blocks[start] = std::move(block);
        return start;
    }
    void* resize(void* block, std::size_t size)
    {
        void* larger = allocate(size);
        std::ranges::copy(blocks.at(block), static_cast<Datum*>(larger));
        blocks.erase(block);
        return larger;
    }
    void free_all() { blocks.clear(); }

    std::map<void*, Buffer> blocks;
};

struct Expected {
    ChunkHeader last_chunk;
    Buffer stored;
    Buffer plain;
    bool is_authentic; // every chunk was sealed in its place, and all but the last are full
};

Gcm& cipher()
{
    static Gcm the_cipher(Buffer(Gcm::key_size, 1));
    return the_cipher;
}

bool open(ConstBytes context, ConstBytes sealed, std::uint8_t* out)
{
    const std::optional<Envelope> envelope = Envelope::parse(sealed);
    return envelope && envelope->open(cipher(), context, out);
}

enum Step : std::uint8_t { add_as_it_is, add_sealed, look_up, clear, step_count };

class Run {
public:
    void add(const ChunkHeader& chunk, const Buffer& plain, bool is_sealed)
    {
        Buffer content = plain;
        if (is_sealed) {
            content.resize(plain.size() + Envelope::overhead);
            Envelope::seal(cipher(), 1, Envelope::chunk_context(chunk.value_id, chunk.number),
                           plain, content.data());
        }
        if (chunk.number == 0)
            model_.push_back({chunk, {}, {}, true});
        const bool is_in_order =
            chunk.number == 0 ||
            (!model_.empty() && model_.back().last_chunk.value_id == chunk.value_id &&
             model_.back().last_chunk.number + 1 == chunk.number);
        require(values_.add(chunk, model_.size() - 1, content) == is_in_order,
                "exactly the chunks that are in order are taken");
        if (!is_in_order)
            return;
        Expected& value = model_.back();
        value.is_authentic &= is_sealed && content.size() <= chunk_size &&
                              value.stored.size() == chunk.number * chunk_size;
        value.last_chunk = chunk;
        value.stored.insert(value.stored.end(), content.begin(), content.end());
        value.plain.insert(value.plain.end(), plain.begin(), plain.end());
    }

    void look_up(ChunkHeader::Kind kind, std::uint32_t value_id)
    {
        const auto is_wanted = [&](const Expected& value) {
            return value.last_chunk.kind == kind && value.last_chunk.value_id == value_id;
        };
        const auto* found = values_.find(kind, value_id);
        require((found != nullptr) == std::ranges::any_of(model_, is_wanted),
                "a value is found if it is there");
        if (found == nullptr)
            return;
        const Expected& expected = model_.at(found->lsn);
        require(is_wanted(expected) && std::ranges::equal(found->stored(), expected.stored),
                "a value is its chunks, joined");

        Buffer copy = expected.stored;
        const std::optional<std::size_t> size = open_chunks(copy, chunk_size, value_id, open);
        require(!expected.is_authentic ||
                    (size && std::ranges::equal(Bytes(copy).first(*size), expected.plain)),
                "sealed chunks open to their plaintext");
        static pg_tde::Cipher pg_tde_cipher(Buffer(16));
        pg_tde_cipher.apply_to_value(value_id, value_id % 2 == 0, copy);
    }

    void clear()
    {
        values_.clear();
        model_.clear();
    }

private:
    JoinedValues<ExactMemory> values_;
    std::vector<Expected> model_;
};

} // namespace

std::vector<Seed> seeds()
{
    const Buffer full(chunk_size - Envelope::overhead, 'x');
    Seed long_value;
    Seed many_values;
    for (std::uint8_t i = 0; i < 20; ++i) {
        long_value.byte(add_sealed).byte(2).byte(i).piece(full);
        many_values.byte(add_as_it_is).byte(i).byte(0).piece(Buffer(i));
    }
    return {long_value.byte(look_up).byte(2), many_values.byte(look_up).byte(9).byte(clear)};
}

void examine(Input& input)
{
    Run run;
    while (!input.is_used_up()) {
        const int step = input.byte() % step_count;
        const std::uint8_t which = input.byte();
        const auto kind = which % 2 == 0 ? ChunkHeader::of_new_row : ChunkHeader::of_old_row;
        const std::uint32_t value_id = which / 2;
        if (step == clear) {
            run.clear();
        } else if (step == look_up) {
            run.look_up(kind, value_id);
        } else {
            // Small numbers, and those at both ends of the range.
            const std::uint32_t code = input.byte();
            const auto number =
                static_cast<std::int32_t>(code < 0xC0 ? code : code - 0xE0 + (1U << 31));
            run.add({kind, 0, 0, value_id, number}, input.piece(), step == add_sealed);
        }
    }
}

} // namespace tde::fuzz
