// PostgreSQL's text for its commonest types. Each function writes at `to` and returns the end, or
// null for a rare value that it leaves to the server.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <optional>

namespace tde {

// Enough for a date, a timestamp with its offset, or a UUID.
inline constexpr std::size_t max_fixed_text_size = 40;

// In the ISO style, for the years 1 to 9999. Both count from the start of 2000.
char* write_date(char* to, std::int64_t days) noexcept;
char* write_timestamp(char* to, std::int64_t microseconds) noexcept;

// Less than 100 hours either way.
char* write_utc_offset(char* to, std::int64_t seconds_east) noexcept;

char* write_uuid(char* to, std::span<const std::uint8_t, 16> uuid) noexcept;

// A finite `numeric` as it is stored, in digits of base 10,000.
class StoredNumeric {
public:
    // `stored` follows the length word.
    static std::optional<StoredNumeric> parse(ConstBytes stored) noexcept;

    [[nodiscard]] std::size_t room_for_text() const noexcept;
    char* write(char* to) const noexcept;

private:
    [[nodiscard]] unsigned digit(int index) const noexcept;

    ConstBytes digits_;
    int weight_ = 0; // the power of the first digit
    int scale_ = 0;  // decimal places
    bool is_negative_ = false;
};

} // namespace tde
