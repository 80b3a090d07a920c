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
ServiceAccess access_for_check_at_start(ProviderType provider) noexcept;

inline std::unique_ptr<KeyProvider> open_provider_for_new_keys()
{
    return provider_for_new_keys().open(service_access());
}

inline Secret unwrap(const KeyRecord& record, const ServiceAccess& access = service_access())
{
    return open_provider(record.provider(), access)->unwrap(record);
}

// Throws unless the record's provider gives its principal key right now. Returns why the database
// should have another, if it should.
inline std::string examine_principal_key(const KeyRecord& record)
{
    return open_provider(record.provider(), fresh_service_access())->examine(record);
}

// Drops the record's principal key from shared memory, which is the only place where one outlasts a
// call. So its next use, in any process, asks the service. May throw.
void forget_principal_key(const KeyRecord& record);

} // namespace tde::keys
