// The framing of heap's records and of logical messages, against plain models.

#include "../cursor.hpp"
#include "tdeoutput/core/formats/heap_record.hpp"
#include "tdeoutput/core/formats/logical_message.hpp"
#include "tdeoutput/core/formats/old_row_message.hpp"

#include <tuple>

namespace tde::fuzz {
namespace {

using heap_record::Kind;

constexpr std::uint8_t message_kind = static_cast<std::uint8_t>(Kind::deletion) + 1;
constexpr std::size_t max_key_columns = 32;

struct Row {
    Buffer image;
    std::uint64_t offset = 0;

    bool operator==(const Row&) const = default;
};

struct Record {
    std::vector<Row> rows{};
    Row old{};
    bool is_speculative = false;
    bool is_toast_chunk = false;
    bool withdraws_upsert = false;
    bool ends_batch = true;

    bool operator==(const Record&) const = default;
};

Buffer last_image(Cursor& bytes)
{
    refuse_unless(bytes.left() >= 5);
    return bytes.rest();
}

Record model_insert(Cursor main, Cursor block)
{
    const auto offset = main.number(2);
    const auto flags = main.number(1);
    if ((flags & 8) == 0)
        return {};
    return {.rows = {{last_image(block), offset}},
            .is_speculative = (flags & 4) != 0,
            .is_toast_chunk = (flags & 16) != 0};
}

Record model_update(Cursor main, Cursor block)
{
    const auto old_offset = main.number(6) >> 32;
    const auto flags = main.number(2) >> 8;
    const auto new_offset = main.number(6) >> 32;
    if ((flags & 16) == 0)
        return {};
    return {.rows = {{last_image(block), new_offset}},
            .old = (flags & 12) != 0 ? Row{last_image(main), old_offset} : Row{}};
}

Record model_delete(Cursor main)
{
    const auto offset = main.number(6) >> 32;
    const auto flags = main.number(2) >> 8;
    Record record{.withdraws_upsert = (flags & 8) != 0};
    if ((flags & 6) != 0) {
        record.rows = {{{}, offset}};
        record.old = {last_image(main), offset};
    }
    return record;
}

Record model_multi_insert(Kind kind, Cursor main, Cursor block)
{
    const auto flags = main.number(2);
    const auto count = main.number(2);
    if ((flags & 8) == 0)
        return {};
    Record record{.ends_batch = (flags & 2) != 0};
    for (std::uint64_t number = 1; number <= count; ++number) {
        block.align(2);
        record.rows.push_back({block.take(block.number(2) + 5),
                               kind == Kind::multi_insert ? main.number(2) : number});
    }
    refuse_unless(block.left() == 0);
    return record;
}

Record model_record(Kind kind, Cursor main, Cursor block)
{
    if (kind == Kind::insert)
        return model_insert(main, block);
    if (kind == Kind::update)
        return model_update(main, block);
    return kind == Kind::deletion ? model_delete(main) : model_multi_insert(kind, main, block);
}

std::optional<Record> parsed_record(Kind kind, ConstBytes main, ConstBytes block)
{
    heap_record::Rows rows;
    if (rows.read(kind, main, block) != nullptr)
        return std::nullopt;
    Record record{{},
                  {copy_of(rows.old.image), rows.old.offset},
                  rows.is_speculative,
                  rows.is_toast_chunk,
                  rows.withdraws_upsert,
                  rows.ends_batch};
    // The decoder makes room in a pack by this size.
    const std::size_t announced = rows.unread_size();
    for (int i = 0; i < rows.row_count; ++i) {
        const heap_record::Row row = rows.next_row();
        require(row.image.size() <= announced, "no row is larger than was announced");
        record.rows.push_back({copy_of(row.image), row.offset});
    }
    return record;
}

// True if it is well formed.
bool examine_record(Kind kind, ConstBytes main, ConstBytes block)
{
    const std::optional<Record> record = parsed_record(kind, main, block);
    require(record == verdict_of([&] { return model_record(kind, Cursor(main), Cursor(block)); }),
            "a heap record reads as in the model");
    return record.has_value();
}

Buffer without_last_byte(ConstBytes bytes)
{
    return copy_of(bytes.first(bytes.empty() ? 0 : bytes.size() - 1));
}

void examine_toast_row(ConstBytes image)
{
    using Fields = std::tuple<std::uint32_t, std::uint32_t, Buffer>;
    heap_record::ToastRow row;
    std::optional<Fields> parsed;
    if (row.read(image) == nullptr)
        parsed = {row.value_id, row.number, copy_of(row.content)};
    require(parsed == verdict_of([&] {
                Cursor bytes(image);
                bytes.take(6);
                return Fields{bytes.number(4), bytes.number(8), bytes.rest()};
            }),
            "a TOAST row reads as in the model");
}

struct Message {
    std::vector<std::uint64_t> chunk_header{};
    Buffer sealed{};
    std::vector<std::uint64_t> database_and_columns{};

    bool operator==(const Message&) const = default;
};

Message model_message(Cursor bytes)
{
    const auto database = bytes.number(4);
    bytes.take(1);
    bytes.align(sizeof(std::size_t));
    const auto prefix_size = bytes.number(sizeof(std::size_t));
    const auto content_size = bytes.number(sizeof(std::size_t));
    const Buffer prefix = bytes.take(prefix_size);
    refuse_unless(std::ranges::count(prefix, 0) == 1 && prefix.back() == 0 &&
                  bytes.left() == content_size);

    if (database == 0 && c_string_in(prefix) == "tde_heap.1")
        return {{bytes.number(4), bytes.number(4), bytes.number(4)}, bytes.rest()};
    if (database != 0 || c_string_in(prefix) != "tde_heap.k")
        return {};
    std::vector<std::uint64_t> numbers{bytes.number(4)};
    for (std::uint64_t last = 0; bytes.left() > 0; last = numbers.back()) {
        numbers.push_back(bytes.number(2));
        refuse_unless(numbers.back() > last && numbers.back() < 0x8000);
    }
    refuse_unless(numbers.size() <= 1 + max_key_columns);
    return {.database_and_columns = numbers};
}

std::optional<Message> parsed_message(ConstBytes record)
{
    OldRowMessage message;
    if (message.read(record, max_key_columns) != nullptr)
        return std::nullopt;
    Message result;
    if (const auto& chunk = message.chunk)
        result = {{chunk->header.database, chunk->header.value_id,
                   static_cast<std::uint32_t>(chunk->header.number)},
                  copy_of(chunk->sealed)};
    if (const auto& columns = message.key_columns) {
        result.database_and_columns = {columns->database};
        for (std::size_t i = 0; i < columns->count(); ++i)
            result.database_and_columns.push_back((*columns)[i]);
    }
    return result;
}

void examine_message(ConstBytes record)
{
    require(parsed_message(record) == verdict_of([&] { return model_message(Cursor(record)); }),
            "a message reads as in the model");
}

// With sizes that add up, which mutations would seldom keep.
Buffer framed(ConstBytes prefix, ConstBytes content)
{
    LogicalMessage::Header header;
    std::memset(&header, 0, sizeof header);
    header.prefix_size = prefix.size() + 1;
    header.content_size = content.size();
    return copy_of(
        Seed().rest(bytes_at(&header, sizeof header)).rest(prefix).byte(0).rest(content).bytes);
}

} // namespace

std::vector<Seed> seeds()
{
    const auto heap = [](Kind kind, const Seed& main, const Seed& block) {
        return Seed().byte(static_cast<std::uint8_t>(kind)).piece(main.bytes).rest(block.bytes);
    };
    const auto message = [](std::string_view prefix, const Seed& content) {
        return Seed().byte(message_kind).piece(bytes_of(prefix)).rest(content.bytes);
    };
    const Seed row{Buffer(20, 'x')};
    const Seed two_rows = Seed().number(2).rest(Buffer(7 + 1)).number(15).rest(row.bytes);
    const Seed locked_row = Seed().number(700).number(0).number(3); // xmax and offset
    Seed most_columns = Seed().number(5).number(0);
    for (std::uint16_t number = 1; number <= max_key_columns; ++number)
        most_columns.number(number);
    return {heap(Kind::insert, Seed().number(3).byte(8), row),
            heap(Kind::multi_insert, Seed().number(10).number(2).number(7).number(9), two_rows),
            heap(Kind::multi_insert_on_new_page, Seed().number(8).number(2), two_rows),
            heap(Kind::update,
                 Seed(locked_row).byte(0).byte(20).rest(locked_row.bytes).rest(row.bytes), row),
            heap(Kind::deletion, Seed(locked_row).byte(0).byte(2).rest(row.bytes), {}),
            message(OldChunk::prefix, row),
            message(OldKeyColumns::prefix, most_columns),
            message(OldKeyColumns::prefix, Seed(most_columns).number(99)),
            message("", {framed(bytes_of(OldChunk::prefix), row.bytes)})};
}

void examine(Input& input)
{
    const std::uint8_t code = input.byte() % (message_kind + 1);
    const Buffer first = input.piece();
    const Buffer second = input.rest();
    if (code == message_kind) {
        examine_message(second);
        examine_message(framed(first, second));
        return;
    }
    // A sound record is one byte away from each length check, where mutations seldom land.
    if (const Kind kind{code}; examine_record(kind, first, second)) {
        examine_record(kind, without_last_byte(first), second);
        examine_record(kind, first, without_last_byte(second));
    }
    examine_toast_row(second);
}

} // namespace tde::fuzz
