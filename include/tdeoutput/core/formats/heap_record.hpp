// The rows in heap's WAL records. decode/capture/row_record.cpp ties the layouts to the server's.
#pragma once

#include "tdeoutput/core/base/flaw.hpp"
#include "tdeoutput/core/formats/row.hpp"

#include <algorithm>

namespace tde::heap_record {

struct Insert {
    static constexpr std::size_t size = 3, offset_at = 0, flags_at = 2;
    // A multi-insert has the same flags.
    static constexpr std::uint8_t ends_batch = 1 << 1, is_speculative = 1 << 2,
                                  has_new_row = 1 << 3, is_toast_chunk = 1 << 4;
};

// Each row's offset follows, unless they fill a new page. In the block, each row is aligned and
// starts with the size of what follows its fixed part.
struct MultiInsert {
    static constexpr std::size_t size = 4, flags_at = 0, count_at = 2;
    static constexpr std::size_t row_alignment = 2, image_at = 2;
};

// In these two, the old row follows.
struct Update {
    static constexpr std::size_t size = 14, old_offset_at = 4, flags_at = 7, new_offset_at = 12;
    static constexpr std::uint8_t has_old_row = 3 << 2, has_new_row = 1 << 4;
};

struct Delete {
    static constexpr std::size_t size = 8, offset_at = 4, flags_at = 7;
    static constexpr std::uint8_t has_old_row = 3 << 1, withdraws_upsert = 1 << 3;
};

enum class Kind : std::uint8_t { insert, multi_insert, multi_insert_on_new_page, update, deletion };

struct Row {
    ConstBytes image;     // see RowImage; empty if the record has no such row
    std::uint16_t offset; // in its page
};

// Reads one record, and checks all of it before it gives out a row.
class Rows {
public:
    [[nodiscard]] Flaw read(Kind kind, ConstBytes main_data, ConstBytes block_data) noexcept
    {
        if (kind == Kind::insert)
            return read_insert(main_data, block_data);
        if (kind == Kind::update)
            return read_update(main_data, block_data);
        if (kind == Kind::deletion)
            return read_delete(main_data);
        return read_multi_insert(kind, main_data, block_data);
    }

    // The new rows, in order. Call it `row_count` times. That of a DELETE is empty.
    Row next_row() noexcept
    {
        Row row{is_multi_insert_ ? take_image(rest_) : rest_, next_offset_++};
        if (offsets_ != nullptr) {
            row.offset = load<std::uint16_t>(offsets_);
            offsets_ += sizeof row.offset;
        }
        return row;
    }
    [[nodiscard]] std::size_t unread_size() const noexcept { return rest_.size(); }

    int row_count = 0; // 0 if it carries no row for decoding, as a catalog's record does
    Row old{};
    bool is_speculative = false;
    bool is_toast_chunk = false;
    bool withdraws_upsert = false;
    // False while later records of the same multi-insert may need TOAST values logged before it.
    bool ends_batch = true;

private:
    static constexpr Flaw short_header = "It is shorter than the header of its kind.";
    static constexpr Flaw short_old_row = "Its old row is shorter than a row's header.";

    Flaw read_insert(ConstBytes main_data, ConstBytes block_data) noexcept
    {
        if (main_data.size() < Insert::size) [[unlikely]]
            return short_header;
        const std::uint8_t flags = main_data[Insert::flags_at];
        if ((flags & Insert::has_new_row) == 0)
            return nullptr;
        is_speculative = (flags & Insert::is_speculative) != 0;
        is_toast_chunk = (flags & Insert::is_toast_chunk) != 0;
        return read_new_row(block_data, load<std::uint16_t>(&main_data[Insert::offset_at]));
    }

    Flaw read_update(ConstBytes main_data, ConstBytes block_data) noexcept
    {
        if (main_data.size() < Update::size) [[unlikely]]
            return short_header;
        const std::uint8_t flags = main_data[Update::flags_at];
        if ((flags & Update::has_new_row) == 0)
            return nullptr;
        if ((flags & Update::has_old_row) != 0) {
            old = {main_data.subspan(Update::size),
                   load<std::uint16_t>(&main_data[Update::old_offset_at])};
            if (old.image.size() < RowImage::fixed_size) [[unlikely]]
                return short_old_row;
        }
        return read_new_row(block_data, load<std::uint16_t>(&main_data[Update::new_offset_at]));
    }

    Flaw read_new_row(ConstBytes image, std::uint16_t offset) noexcept
    {
        if (image.size() < RowImage::fixed_size) [[unlikely]]
            return "Its new row is shorter than a row's header.";
        rest_ = image;
        next_offset_ = offset;
        row_count = 1;
        return nullptr;
    }

    Flaw read_delete(ConstBytes main_data) noexcept
    {
        if (main_data.size() < Delete::size) [[unlikely]]
            return short_header;
        const std::uint8_t flags = main_data[Delete::flags_at];
        withdraws_upsert = (flags & Delete::withdraws_upsert) != 0;
        if ((flags & Delete::has_old_row) == 0)
            return nullptr;
        next_offset_ = load<std::uint16_t>(&main_data[Delete::offset_at]);
        old = {main_data.subspan(Delete::size), next_offset_};
        if (old.image.size() < RowImage::fixed_size) [[unlikely]]
            return short_old_row;
        row_count = 1;
        return nullptr;
    }

    Flaw read_multi_insert(Kind kind, ConstBytes main_data, ConstBytes block_data) noexcept
    {
        if (main_data.size() < MultiInsert::size) [[unlikely]]
            return short_header;
        const std::uint8_t flags = main_data[MultiInsert::flags_at];
        if ((flags & Insert::has_new_row) == 0)
            return nullptr;
        const auto count = load<std::uint16_t>(&main_data[MultiInsert::count_at]);
        if (kind == Kind::multi_insert) {
            if (main_data.size() < MultiInsert::size + count * sizeof(Row::offset)) [[unlikely]]
                return "It has fewer offsets than it counts rows.";
            offsets_ = main_data.data() + MultiInsert::size;
        }
        if (const Flaw flaw = check_images(block_data, count)) [[unlikely]]
            return flaw;
        rest_ = block_data;
        is_multi_insert_ = true;
        ends_batch = (flags & Insert::ends_batch) != 0;
        row_count = count;
        return nullptr;
    }

    static Flaw check_images(ConstBytes images, std::size_t count) noexcept
    {
        std::size_t end = 0;
        for (; count > 0; --count) {
            const std::size_t start = align_up(end, MultiInsert::row_alignment);
            if (start + MultiInsert::image_at > images.size()) [[unlikely]]
                return "It has fewer rows than it counts.";
            end = start + MultiInsert::image_at + image_size(&images[start]);
        }
        return end != images.size() ? "Its rows do not end where their block's data does."
                                    : nullptr;
    }

    static std::size_t image_size(const std::uint8_t* row) noexcept
    {
        return RowImage::fixed_size + load<std::uint16_t>(row);
    }

    // The last row has no padding.
    static ConstBytes take_image(ConstBytes& rest) noexcept
    {
        const ConstBytes image = rest.subspan(MultiInsert::image_at, image_size(rest.data()));
        rest = rest.subspan(std::min(rest.size(), align_up(MultiInsert::image_at + image.size(),
                                                           MultiInsert::row_alignment)));
        return image;
    }

    ConstBytes rest_;
    const std::uint8_t* offsets_ = nullptr; // null if they count up
    std::uint16_t next_offset_ = 1;
    bool is_multi_insert_ = false;
};

// A row of a TOAST table. In every format its value id, number and length word are in the clear.
struct ToastRow {
    static constexpr std::size_t value_id_at = 6, number_at = 10, content_at = 18;

    [[nodiscard]] Flaw read(ConstBytes image) noexcept
    {
        if (image.size() < content_at) [[unlikely]]
            return "Its row is too short for a TOAST chunk.";
        value_id = load<std::uint32_t>(&image[value_id_at]);
        number = load<std::int32_t>(&image[number_at]);
        content = image.subspan(content_at);
        return nullptr;
    }

    std::uint32_t value_id = 0;
    std::int32_t number = 0;
    ConstBytes content;
};

} // namespace tde::heap_record
