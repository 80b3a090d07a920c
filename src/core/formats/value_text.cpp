#include "tdeoutput/core/formats/value_text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>

namespace tde {
namespace {

using std::chrono::sys_days;
using std::chrono::year;

constexpr sys_days epoch = year{2000} / 1 / 1;
constexpr std::int64_t first_day = (sys_days{year{1} / 1 / 1} - epoch).count();
constexpr std::int64_t last_day = (sys_days{year{9999} / 12 / 31} - epoch).count();
constexpr std::int64_t microseconds_per_second = 1000000;
constexpr std::int64_t microseconds_per_day = 86400 * microseconds_per_second;

constexpr unsigned numeric_base = 10000;
constexpr int places_per_digit = 4;

constexpr auto decimal_pairs = [] {
    std::array<std::array<char, 2>, 100> pairs{};
    for (std::size_t i = 0; i < pairs.size(); ++i)
        pairs[i] = {static_cast<char>('0' + i / 10), static_cast<char>('0' + i % 10)};
    return pairs;
}();

char* write_two(char* to, unsigned number) noexcept
{
    std::memcpy(to, decimal_pairs[number].data(), 2);
    return to + 2;
}

char* write_four(char* to, unsigned number) noexcept
{
    return write_two(write_two(to, number / 100), number % 100);
}

char* write_field(char* to, char separator, unsigned number) noexcept
{
    *to = separator;
    return write_two(to + 1, number);
}

} // namespace

char* write_date(char* to, std::int64_t days) noexcept
{
    if (days < first_day || days > last_day)
        return nullptr;
    const std::chrono::year_month_day date = epoch + std::chrono::days{days};
    to = write_four(to, static_cast<int>(date.year()));
    to = write_field(to, '-', static_cast<unsigned>(date.month()));
    return write_field(to, '-', static_cast<unsigned>(date.day()));
}

char* write_timestamp(char* to, std::int64_t microseconds) noexcept
{
    const std::int64_t rest = microseconds % microseconds_per_day;
    to = write_date(to, microseconds / microseconds_per_day - (rest < 0 ? 1 : 0));
    if (to == nullptr)
        return nullptr;
    const std::uint64_t time = rest < 0 ? rest + microseconds_per_day : rest;
    const auto seconds = static_cast<unsigned>(time / microseconds_per_second);
    to = write_field(to, ' ', seconds / 3600);
    to = write_field(to, ':', seconds / 60 % 60);
    to = write_field(to, ':', seconds % 60);
    if (const auto fraction = static_cast<unsigned>(time % microseconds_per_second)) {
        to = write_four(write_field(to, '.', fraction / 10000), fraction % 10000);
        while (to[-1] == '0')
            --to;
    }
    return to;
}

char* write_utc_offset(char* to, std::int64_t seconds_east) noexcept
{
    constexpr std::int64_t limit = std::int64_t{100} * 3600;
    if (seconds_east <= -limit || seconds_east >= limit)
        return nullptr;
    const auto seconds = static_cast<unsigned>(std::abs(seconds_east));
    to = write_field(to, seconds_east < 0 ? '-' : '+', seconds / 3600);
    if (seconds % 3600 != 0)
        to = write_field(to, ':', seconds / 60 % 60);
    return seconds % 60 != 0 ? write_field(to, ':', seconds % 60) : to;
}

char* write_uuid(char* to, std::span<const std::uint8_t, 16> uuid) noexcept
{
    constexpr std::string_view hex = "0123456789abcdef";
    for (std::size_t i = 0; i < uuid.size(); ++i) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *to++ = '-';
        *to++ = hex[uuid[i] >> 4];
        *to++ = hex[uuid[i] & 0xF];
    }
    return to;
}

std::optional<StoredNumeric> StoredNumeric::parse(ConstBytes stored) noexcept
{
    enum Form : std::uint8_t { long_positive, long_negative, short_header, not_finite };
    if (stored.size() < 2 || stored.size() % 2 != 0)
        return std::nullopt;
    const auto header = load<std::uint16_t>(stored.data());
    const int form = header >> 14;

    StoredNumeric number;
    if (form == short_header) {
        number.is_negative_ = (header & 0x2000) != 0;
        number.scale_ = (header >> 7) & 0x3F;
        number.weight_ = (header & 0x3F) - (header & 0x40);
        number.digits_ = stored.subspan(2);
    } else if (form != not_finite && stored.size() >= 4) {
        number.is_negative_ = form == long_negative;
        number.scale_ = header & 0x3FFF;
        number.weight_ = load<std::int16_t>(&stored[2]);
        number.digits_ = stored.subspan(4);
    } else {
        return std::nullopt;
    }
    for (std::size_t at = 0; at < number.digits_.size(); at += 2)
        if (load<std::uint16_t>(&number.digits_[at]) >= numeric_base)
            return std::nullopt;
    return number;
}

unsigned StoredNumeric::digit(int index) const noexcept
{
    const auto at = static_cast<std::size_t>(index) * 2;
    return index >= 0 && at < digits_.size() ? load<std::uint16_t>(&digits_[at]) : 0;
}

std::size_t StoredNumeric::room_for_text() const noexcept
{
    // The last digit is written whole, whatever the scale.
    return sizeof "-." + scale_ + std::size_t{places_per_digit} * (std::max(weight_, 0) + 2);
}

char* StoredNumeric::write(char* to) const noexcept
{
    if (is_negative_)
        *to++ = '-';
    to = std::to_chars(to, to + places_per_digit, weight_ >= 0 ? digit(0) : 0).ptr;
    for (int index = 1; index <= weight_; ++index)
        to = write_four(to, digit(index));
    if (scale_ == 0)
        return to;
    *to++ = '.';
    char* end = to + scale_;
    for (int index = weight_ + 1; to < end; ++index)
        to = write_four(to, digit(index));
    return end;
}

} // namespace tde
