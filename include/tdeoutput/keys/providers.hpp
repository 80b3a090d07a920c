// The key providers as the server has set them up.
#pragma once

#include "tdeoutput/core/providers/key_provider.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::keys {

inline char* initial_principal_key = nullptr;

void define_settings();

extern const pg::SharedArea principal_keys_area;
// Once there is shared memory.
void define_wait_event();

// None of the rest calls the server, so core code may use it.

const ProviderKind& provider_for_new_keys() noexcept;
const char* name_of(ProviderType provider) noexcept;

ServiceAccess service_access() noexcept;
// Neither uses nor keeps what the server remembers, which would hide a key that is gone.
ServiceAccess fresh_service_access() noexcept;

inline std::unique_ptr<KeyProvider> open_provider_for_new_keys()
{
    return provider_for_new_keys().open(service_access());
}

inline Secret unwrap(const KeyRecord& record, const ServiceAccess& access = service_access())
{
    return open_provider(record.provider(), access)->unwrap(record);
}

} // namespace tde::keys
