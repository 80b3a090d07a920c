#pragma once

#include "tdeoutput/core/base/bytes.hpp"

#include <algorithm>

namespace tde {

// Without what editors and shells put around a line: a byte order mark, blanks and line ends.
inline std::string_view trimmed(std::string_view text) noexcept
{
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    constexpr std::string_view blanks = " \t\r\n";
    if (text.starts_with(byte_order_mark))
        text.remove_prefix(byte_order_mark.size());
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(blanks)));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

} // namespace tde
