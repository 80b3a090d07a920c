// The names of the principal keys that this server has used, for when its databases cannot be
// asked. Each is an empty file below the data directory.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"

namespace tde {

void note_used_name(ProviderType provider, std::string_view name);
void forget_used_name(ProviderType provider, std::string_view name);
bool is_used_name(ProviderType provider, std::string_view name);

} // namespace tde
