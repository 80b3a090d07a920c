// Puts us between the reorder buffer and the plugin, whichever plugin it is.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

void hook_reorder_buffer(Stream& stream);

} // namespace tde::decode
