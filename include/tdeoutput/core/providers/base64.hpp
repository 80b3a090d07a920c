// Base64 for keys, which leaves no copy behind.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"

#include <optional>

namespace tde {

Secret to_base64(ConstBytes key);
// Nothing unless it stands for 1 to 66 bytes, padded and without blanks. Unused bits may be set.
std::optional<Secret> from_base64(std::string_view text);

} // namespace tde
