#pragma once

#include <cstdint>

namespace tde::settings {

enum OnUndecodable : std::uint8_t { raise_error, skip_row };

extern int on_undecodable;
extern bool position_cache;

void define();

} // namespace tde::settings
