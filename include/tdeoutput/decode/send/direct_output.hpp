// Sends rows past pgoutput's change callback, once that has nothing to add to them.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

// Does nothing unless the slot's plugin is the server's pgoutput, under its name or ours.
void hook_pgoutput(Stream& stream);

} // namespace tde::decode
