#include "tdeoutput/core/formats/row.hpp"

namespace tde {
namespace {

constexpr std::uint16_t column_count_mask = 0x07FF;
constexpr std::uint16_t has_null_flag = 0x0001;
constexpr std::uint16_t has_external_flag = 0x0004;
constexpr std::size_t tuple_header_size = RowImage::omitted_size + RowImage::fixed_size;
constexpr std::size_t max_alignment = 8;

constexpr std::uint8_t pointer_header = 0x01;
constexpr std::uint8_t on_disk_tag = 18;
constexpr std::size_t on_disk_pointer_size = 18;

// The size of the varlena that starts `rest`, or 0 if its header cannot be one on a page.
std::size_t varlena_size(ConstBytes rest, bool is_aligned) noexcept
{
    if (rest[0] == pointer_header)
        return rest.size() > 1 && rest[1] == on_disk_tag ? on_disk_pointer_size : 0;
    if ((rest[0] & 1) != 0)
        return rest[0] >> 1;
    if (!is_aligned || rest.size() < 4)
        return 0;

    const std::size_t size = load<std::uint32_t>(rest.data()) >> 2;
    const bool is_compressed = (rest[0] & 2) != 0;
    if (!is_compressed)
        return size >= 4 ? size : 0;
    constexpr std::uint32_t last_compression_method = 1;
    return size > 8 && rest.size() >= 8 &&
                   load<std::uint32_t>(&rest[4]) >> 30 <= last_compression_method
               ? size
               : 0;
}

} // namespace

std::optional<RowImage> RowImage::parse(Bytes image) noexcept
{
    if (image.size() < fixed_size)
        return std::nullopt;
    const auto flags = load<std::uint16_t>(&image[2]);
    const bool has_null = (flags & has_null_flag) != 0;
    const std::size_t data_offset = image[4];

    RowImage row;
    row.column_count_ = load<std::uint16_t>(image.data()) & column_count_mask;
    const std::size_t bitmap_size = has_null ? (row.column_count_ + 7) / 8 : 0;
    if (data_offset != align_up(tuple_header_size + bitmap_size, max_alignment) ||
        data_offset - omitted_size > image.size())
        return std::nullopt;
    row.has_external_ = (flags & has_external_flag) != 0;
    row.null_bitmap_ = has_null ? &image[fixed_size] : nullptr;
    row.data_ = image.subspan(data_offset - omitted_size);
    return row;
}

bool row_is_well_formed(const RowImage& row, Columns columns) noexcept
{
    if (row.column_count() > columns.size())
        return false;
    const ConstBytes data = row.data();
    std::size_t offset = 0;
    bool saw_external = false;

    for (std::size_t i = 0; i < row.column_count(); ++i) {
        if (row.is_null(i))
            continue;
        if (offset >= data.size())
            return false;
        const Column& column = columns[i];
        const std::size_t aligned = align_up(offset, column.alignment);

        // A varlena with a one-byte header is not aligned, and that byte is never zero.
        if (column.length != Column::varlena || data[offset] == 0) {
            if (aligned >= data.size())
                return false;
            for (; offset < aligned; ++offset)
                if (data[offset] != 0)
                    return false;
        }

        const ConstBytes rest = data.subspan(offset);
        std::size_t size = 0;
        if (column.length == Column::varlena) {
            size = varlena_size(rest, offset == aligned);
            saw_external |= rest[0] == pointer_header;
        } else if (column.length == Column::c_string) {
            size = c_string_in(rest).size() + 1;
        } else {
            size = static_cast<std::size_t>(column.length);
        }
        if (size == 0 || size > rest.size())
            return false;
        offset += size;
    }
    return offset == data.size() && saw_external == row.has_external();
}

} // namespace tde
