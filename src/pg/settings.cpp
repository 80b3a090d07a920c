#include "tdeoutput/pg/settings.hpp"

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "utils/guc.h"
}

namespace tde::settings {

int on_undecodable = raise_error;
bool position_cache = true;

namespace {

constexpr std::array<config_enum_entry, 3> on_undecodable_choices{
    {{"error", raise_error, false}, {"skip", skip_row, false}, {nullptr, 0, false}}};

void define_fast_path(const char* name, const char* description, bool* variable)
{
    DefineCustomBoolVariable(name, description, "The stream has the same bytes either way.",
                             variable, true, PGC_SUSET, 0, nullptr, nullptr, nullptr);
}

} // namespace

void define()
{
    DefineCustomEnumVariable(
        "tdeoutput.on_undecodable", "What a slot does at a row that it cannot decrypt.",
        "With \"skip\", the consumer never gets that row.", &on_undecodable, raise_error,
        on_undecodable_choices.data(), PGC_SUSET, 0, nullptr, nullptr, nullptr);
    define_fast_path("tdeoutput.position_cache",
                     "Remembers each row's position instead of reading its WAL record again.",
                     &position_cache);
    MarkGUCPrefixReserved("tdeoutput");
}

} // namespace tde::settings
