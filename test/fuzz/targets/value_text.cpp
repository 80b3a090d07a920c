// The text of dates, times, UUIDs and numbers, against the C library and plain models.

#include "tdeoutput/core/formats/value_text.hpp"
#include "../cursor.hpp"

#include <cstdio>
#include <ctime>

namespace tde::fuzz {
namespace {

using Text = std::optional<std::string>;

constexpr std::int64_t unix_seconds_at_2000 = 946684800;

// The room is exact, so that ASan sees a write beyond it.
template <typename Write>
Text written(std::size_t room, const Write& write)
{
    std::vector<char> text(room);
    char* end = write(text.data());
    return end != nullptr ? Text(std::in_place, text.data(), end) : std::nullopt;
}

template <typename... Numbers>
std::string printed(const char* format, Numbers... numbers)
{
    std::array<char, 80> text{};
    std::snprintf(text.data(), text.size(), format, static_cast<int>(numbers)...);
    return text.data();
}

void drop_while_ending_with(std::string& text, std::string_view end)
{
    while (text.ends_with(end))
        text.resize(text.size() - end.size());
}

Text model_second(std::int64_t since_2000)
{
    const std::time_t time = unix_seconds_at_2000 + since_2000;
    std::tm parts{};
    if (gmtime_r(&time, &parts) == nullptr || parts.tm_year < 1 - 1900 ||
        parts.tm_year > 9999 - 1900)
        return std::nullopt;
    return printed("%04d-%02d-%02d %02d:%02d:%02d", parts.tm_year + 1900, parts.tm_mon + 1,
                   parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
}

Text model_date(std::int64_t days)
{
    const Text text = model_second(std::clamp<std::int64_t>(days, INT32_MIN, INT32_MAX) * 86400);
    return text ? Text(text->substr(0, text->find(' '))) : std::nullopt;
}

Text model_timestamp(std::int64_t microseconds)
{
    const __int128 fraction = (microseconds % 1000000 + 1000000) % 1000000;
    const Text text = model_second(static_cast<std::int64_t>((microseconds - fraction) / 1000000));
    std::string places = printed(".%06d", fraction);
    drop_while_ending_with(places, "0");
    drop_while_ending_with(places, ".");
    return text ? Text(*text + places) : std::nullopt;
}

Text model_offset(std::int64_t seconds_east)
{
    if (seconds_east / 3600 < -99 || seconds_east / 3600 > 99)
        return std::nullopt;
    const std::int64_t seconds = std::abs(seconds_east);
    std::string text = printed("%c%02d:%02d:%02d", seconds_east < 0 ? '-' : '+', seconds / 3600,
                               seconds % 3600 / 60, seconds % 60);
    drop_while_ending_with(text, ":00");
    return text;
}

std::string model_uuid(ConstBytes uuid)
{
    std::string text;
    for (const std::uint8_t byte : uuid)
        text += printed("%02x", byte);
    for (const std::size_t at : {20, 16, 12, 8})
        text.insert(at, "-");
    return text;
}

// Spells out all digits, and then moves the point.
std::string model_numeric(Cursor bytes)
{
    const auto header = static_cast<long>(bytes.number(2));
    refuse_unless(header < 0xC000);
    const bool is_short = header >= 0x8000;
    const bool is_negative = header >= (is_short ? 0xA000 : 0x4000);
    const long scale = is_short ? header / 128 % 64 : header % 0x4000;
    const long weight =
        is_short ? (header % 128 + 64) % 128 - 64 : static_cast<std::int16_t>(bytes.number(2));
    std::string digits(4 * std::max(-weight, 0L), '0');
    while (bytes.left() > 0) {
        const auto digit = bytes.number(2);
        refuse_unless(digit <= 9999);
        digits += printed("%04d", digit);
    }
    const long point = 4 * (std::max(weight, 0L) + 1);
    digits.resize(point + scale, '0');
    if (scale > 0)
        digits.insert(point, ".");
    // The server stores no leading digit of zero, and drops zeros only from the first.
    digits.erase(0, std::min<std::size_t>(digits.find_first_not_of('0'), 3));
    return (is_negative ? "-" : "") + digits;
}

void examine_times(std::int64_t number, std::int64_t offset)
{
    require(written(max_fixed_text_size, [&](char* to) { return write_date(to, number); }) ==
                model_date(number),
            "a date is the C library's");
    const Text time = model_timestamp(number);
    const Text zone = model_offset(offset);
    require(written(max_fixed_text_size,
                    [&](char* to) {
                        to = write_timestamp(to, number);
                        return to != nullptr ? write_utc_offset(to, offset) : nullptr;
                    }) == (time && zone ? Text(*time + *zone) : std::nullopt),
            "a time with its offset is the C library's");
}

void examine_numeric(ConstBytes stored)
{
    Text text;
    if (const std::optional<StoredNumeric> number = StoredNumeric::parse(stored))
        text = written(number->room_for_text(), [&](char* to) { return number->write(to); });
    require(text == verdict_of([&] { return model_numeric(Cursor(stored)); }),
            "a number reads as in the model");
}

} // namespace

std::vector<Seed> seeds()
{
    const auto seed = [](std::int64_t number, std::int64_t offset, const Seed& numeric) {
        const std::array times{number, offset};
        return Seed().rest(bytes_at(&times, sizeof times)).rest(numeric.bytes);
    };
    constexpr std::int64_t first_day = -730119, last_day = 2921939, day = 86400'000000;
    return {seed(first_day, 3600, Seed().number(0x8100).number(12).number(3400)),
            seed(last_day, -359999, Seed().number(0xA2FE).number(5000)),
            seed(first_day * day, 19800, Seed().number(0x4005).number(70).number(1)),
            seed(0, 360000, Seed().number(0x8000).number(9999).number(10000)),
            seed((last_day + 1) * day - 1, 0, Seed().number(0x8000))};
}

void examine(Input& input)
{
    std::array<std::uint8_t, 16> fixed{};
    std::ranges::generate(fixed, [&] { return input.byte(); });
    examine_times(load<std::int64_t>(fixed.data()), load<std::int64_t>(&fixed[8]));
    require(written(max_fixed_text_size, [&](char* to) { return write_uuid(to, fixed); }) ==
                model_uuid(fixed),
            "a UUID is its bytes in hex");
    examine_numeric(input.rest());
}

} // namespace tde::fuzz
