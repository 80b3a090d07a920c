// Catches a wrapping command that does not encrypt.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"

namespace tde {

// As it is, or as a command would print it that only encodes it. `key` has 32 bytes.
bool shows_key(ConstBytes output, const Secret& key);

} // namespace tde
