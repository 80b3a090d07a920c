#include "tdeoutput/decode/row_format.hpp"

namespace tde::decode {
namespace {

std::array<const FormatKind*, 4> kinds;
std::size_t kind_count = 0;

} // namespace

void add_format(const FormatKind& kind)
{
    if (kind_count == kinds.size())
        elog(ERROR, "too many row formats");
    kinds[kind_count++] = &kind;
}

std::span<const FormatKind* const> format_kinds() noexcept
{
    return std::span(kinds).first(kind_count);
}

std::optional<std::size_t> find_format(const FormData_pg_class& table)
{
    for (std::size_t i = 0; i < kind_count; ++i)
        if (kinds[i]->recognizes(table))
            return i;
    return std::nullopt;
}

} // namespace tde::decode
