// Asks one of pg_tde's key providers for a principal key.
#pragma once

#include "tdeoutput/formats/pg_tde_keys.hpp"

namespace tde::pg_tde {

// Throws Cause::key_missing if the provider answers that it has no such key.
Secret fetch_principal_key(const Provider& provider, std::string_view versioned_name);

} // namespace tde::pg_tde
