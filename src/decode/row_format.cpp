#include "tdeoutput/decode/row_format.hpp"

#include "tdeoutput/pg/registry.hpp"

namespace tde::decode {
namespace {

pg::Registry<const FormatKind*> kinds;

} // namespace

void add_format(const FormatKind& kind)
{
    kinds.add(&kind);
}

std::span<const FormatKind* const> format_kinds() noexcept
{
    return kinds.entries();
}

std::optional<std::size_t> find_format(const FormData_pg_class& table)
{
    for (std::size_t i = 0; i < format_kinds().size(); ++i)
        if (format_kinds()[i]->recognizes(table))
            return i;
    return std::nullopt;
}

} // namespace tde::decode
