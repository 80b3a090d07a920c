#pragma once

#include "tdeoutput/core/providers/key_provider.hpp"

namespace tde::settings {

enum OnUndecodable : std::uint8_t { raise_error, skip_row };

extern bool is_preloaded;

extern int on_undecodable;
extern bool position_cache;
extern bool batch_sends;
extern bool direct_encoding;
extern bool pack_spills;

extern char* decrypt_role;
extern std::uint64_t decrypt_role_version; // counts its changes
// Until the library is loaded, any user can overwrite the configured value with one that is then
// refused. What the administrator set is unknown after that.
extern bool decrypt_role_is_lost;

extern char* keyring_file;
extern char* vault_token_file;
extern char* kmip_cert_file;
extern char* kmip_key_file;
extern char* initial_principal_key;

// In kB a second. 0 is no limit.
extern int rekey_rate;
extern int erasure_rate;

extern int standby_timeout; // in seconds

// These three do not call the server.
ProviderType provider_for_new_keys() noexcept;
KeyProviders key_providers() noexcept;
ServiceAccess service_access() noexcept;

const char* name_of(ProviderType provider);

void define();

// Raises an error unless the library is in shared_preload_libraries.
void require_preloaded();

} // namespace tde::settings
