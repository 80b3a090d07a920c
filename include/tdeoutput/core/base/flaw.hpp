// How a parser on the decoder's hot path reports bad bytes, with no exception and no allocation.
#pragma once

#include "tdeoutput/core/base/bytes.hpp"

namespace tde {

// A literal sentence for an operator, or null if all is well.
using Flaw = const char*;

} // namespace tde
