#include "tdeoutput/core/formats/logical_message.hpp"

namespace tde {

Flaw LogicalMessage::read(ConstBytes record) noexcept
{
    if (record.size() < sizeof(Header))
        return "It is shorter than the header of a logical message.";
    const auto header = load<Header>(record.data());
    const ConstBytes rest = record.subspan(sizeof header);
    if (header.prefix_size > rest.size() || header.content_size != rest.size() - header.prefix_size)
        return "The sizes of its prefix and content do not add up to its own.";
    const std::string_view text = c_string_in(rest.first(header.prefix_size));
    if (text.size() + 1 != header.prefix_size)
        return "Its prefix does not end with its first NUL.";
    *this = {header.database, text, rest.subspan(header.prefix_size)};
    return nullptr;
}

} // namespace tde
