// The JSON options of pg_tde's key providers.
#pragma once

#include "tdeoutput/pg_tde/core/key_files.hpp"

namespace tde::pg_tde {

enum class Presence : std::uint8_t { required, optional };

struct Option {
    enum Kind : std::uint8_t { value, file, url };

    Kind kind; // of `text`: the value itself, or the place that has it
    std::string text;
};

// An optional one that is absent has the empty value.
Option parse_option(const Provider& provider, const char* name, Presence presence);

// The value in the content of an option's file or URL.
std::string_view option_value_in(ConstBytes content);

} // namespace tde::pg_tde
