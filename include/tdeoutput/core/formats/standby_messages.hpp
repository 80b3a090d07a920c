// What a primary and its standbys tell each other.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/formats/key_record.hpp"

#include <algorithm>
#include <charconv>

namespace tde {

// Whether a standby can fetch a principal key. The principal record follows the header, with its
// locator, and wraps no key in use.
struct KeyQuestion {
    static constexpr std::string_view prefix = "tde_heap key question";
    struct Header {
        std::uint64_t number; // random
        std::uint32_t database;
    };

    static std::optional<KeyQuestion> parse(ConstBytes message) noexcept
    {
        KeyQuestion question{};
        if (message.size() < sizeof header || message.size() > sizeof header + sizeof row)
            return std::nullopt;
        question.header = load<Header>(message.data());
        question.row_size = message.size() - sizeof header;
        std::ranges::copy(message.last(question.row_size), question.row.begin());
        return question;
    }

    [[nodiscard]] std::optional<KeyRecord> principal() const noexcept
    {
        return KeyRecord::parse(ConstBytes(row).first(row_size));
    }

    Header header;
    std::size_t row_size;
    std::array<std::uint8_t, sizeof(KeyRecord) + KeyRecord::max_locator_size> row;
};

// As text: the question's number, "_", and the verdict.
struct KeyAnswer {
    static constexpr unsigned has_key = 255; // any other verdict is the number of a Cause

    static std::optional<KeyAnswer> parse(std::string_view text) noexcept
    {
        KeyAnswer answer{};
        const char* end = text.data() + text.size();
        const auto [rest, error] = std::from_chars(text.data(), end, answer.number);
        if (error != std::errc() || rest == end || *rest != '_' ||
            std::from_chars(rest + 1, end, answer.verdict) != std::from_chars_result{end, {}})
            return std::nullopt;
        return answer;
    }

    // A later release may know more causes.
    [[nodiscard]] std::optional<Cause> trouble() const noexcept
    {
        if (verdict == has_key)
            return std::nullopt;
        return static_cast<Cause>(std::min(verdict, static_cast<unsigned>(Cause::internal)));
    }

    std::uint64_t number;
    unsigned verdict;
};

// In a list of standbys, each line has this letter and a name.
enum class StandbyLink : char {
    slot = 's',    // named after its physical slot
    no_slot = 'n', // named after its client
    sibling = 'p', // a client of our primary, or of our former one. One of them is this server
    unknown = 'u', // stands for all that we cannot name
};

// Calls `use(link, name)` for each line. One that is not understood stands for unknown standbys.
template <typename Use>
void for_each_standby(std::string_view list, const Use& use)
{
    using enum StandbyLink;
    while (!list.empty()) {
        const std::string_view line = list.substr(0, list.find('\n'));
        const StandbyLink link{list.front()};
        list.remove_prefix(std::min(list.size(), line.size() + 1));
        if (link == slot || link == no_slot || link == sibling)
            use(link, line.substr(1));
        else
            use(unknown, "");
    }
}

} // namespace tde
