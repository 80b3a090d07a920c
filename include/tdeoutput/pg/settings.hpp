#pragma once

#include "tdeoutput/providers/key_provider.hpp"

namespace tde::settings {

enum OnUndecodable : std::uint8_t { raise_error, skip_row };

extern int on_undecodable;
extern bool position_cache;
extern bool batch_sends;
extern bool direct_encoding;
extern char* keyring_file;
extern char* initial_principal_key;

// Does not call the server.
KeyProvider key_provider() noexcept;

void define();

// Raises an error unless the library is in shared_preload_libraries.
void require_preloaded();

} // namespace tde::settings
