// Asks pg_tde's key providers for principal keys.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/providers/shared_keys.hpp"
#include "tdeoutput/pg_tde/core/key_files.hpp"

#include <map>

namespace tde::pg_tde {

class PrincipalKeys {
public:
    PrincipalKeys(std::uint32_t database, ServiceAccess (*access)())
        : database_(database), access_(access)
    {
    }

    // The forms of the key that pg_tde may have wrapped with. Throws Cause::key_missing if the
    // provider answers that it has no such key.
    const std::vector<Secret>& get(const Provider& provider, const std::string& versioned_name);

    // Until this is called, a provider that has failed is not asked again: it may take long.
    void forget_failures() noexcept { failures_.clear(); }

    // The keys in use may be wrong, so other processes must not take them from us either.
    void distrust() noexcept;
    void wipe() noexcept { keys_.clear(); }

private:
    std::vector<Secret> fetch(const Provider& provider, const std::string& name,
                              const std::string& source);

    std::uint32_t database_;
    ServiceAccess (*access_)();
    std::map<std::string, std::vector<Secret>> keys_; // by source
    std::map<std::string, Error> failures_;
};

// Of a file provider.
std::string keyring_path(const Provider& provider, const CallLimits& limits);

} // namespace tde::pg_tde
