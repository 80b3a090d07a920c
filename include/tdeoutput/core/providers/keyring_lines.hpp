// The text of tde_heap's keyring file: a line for each key, with its bytes in hex and its name.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"

#include <optional>
#include <vector>

namespace tde {

// The distinct keys of that name: a name that was cut short may equal another. If there is none, a
// line that is not understood is an error, since it may be the wanted key.
std::vector<Secret> find_keyring_lines(ConstBytes keyring, std::string_view name);

// The keyring with one more line. `keyring` may be empty.
Secret add_keyring_line(ConstBytes keyring, std::string_view name, const Secret& key);

// The keyring without the lines of that name, and otherwise as it was. Nothing if it has none.
// A line that is not understood is an error, since it may hold most of that key.
std::optional<Secret> remove_keyring_lines(ConstBytes keyring, std::string_view name);

} // namespace tde
