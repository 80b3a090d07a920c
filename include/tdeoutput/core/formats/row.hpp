// PostgreSQL's row layout, walked with bounds checks. The server's own routines trust a row, so
// nothing decrypted reaches them before it has passed through here.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <optional>

namespace tde {

struct Column {
    static constexpr std::int16_t varlena = -1;
    static constexpr std::int16_t c_string = -2;

    std::int16_t length; // in bytes, or one of the constants above
    std::uint8_t alignment;
    bool may_be_null;
    // What rows older than the column read as; empty unless it has a fixed length.
    ConstBytes unstored_default;
};

using Columns = std::span<const Column>;

// A row as WAL holds it: a heap tuple from t_infomask2 on, without its transaction fields.
class RowImage {
public:
    static constexpr std::size_t omitted_size = 18; // of the tuple's header, before the image
    static constexpr std::size_t fixed_size = 5;    // t_infomask2, t_infomask and t_hoff

    // Nothing unless the header is consistent with itself and with the length.
    static std::optional<RowImage> parse(Bytes image) noexcept;

    [[nodiscard]] std::size_t column_count() const noexcept { return column_count_; }
    [[nodiscard]] bool has_external() const noexcept { return has_external_; }
    [[nodiscard]] Bytes data() const noexcept { return data_; }
    [[nodiscard]] bool is_null(std::size_t column) const noexcept
    {
        return null_bitmap_ != nullptr && (null_bitmap_[column / 8] & (1U << (column % 8))) == 0;
    }

private:
    std::size_t column_count_ = 0;
    bool has_external_ = false;
    const std::uint8_t* null_bitmap_ = nullptr;
    Bytes data_;
};

// True if the data area is exactly the row's columns, with zero padding and well-formed lengths.
bool row_is_well_formed(const RowImage& row, Columns columns) noexcept;

} // namespace tde
