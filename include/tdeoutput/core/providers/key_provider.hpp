// Where tde_heap's principal keys live. Each stored key names its own kind of provider, so a
// database can be on its way from one to another.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/core/providers/shared_keys.hpp"

namespace tde {

// A view of the settings, made for one call.
struct KeyProviders {
    std::string_view keyring_file;
    struct {
        std::string_view url, mount, name_space, token_file, ca_file;
    } vault;
    struct {
        std::string_view host, ca_file, cert_file, key_file;
        int port;
    } kmip;
    ServiceAccess access;

    // Always asks the provider. Throws Cause::key_missing if it has no such key.
    [[nodiscard]] Secret fetch(ProviderType type, std::string_view name) const;

    // Always asks the provider. A keyring that does not exist yet has no key.
    [[nodiscard]] bool has(ProviderType type, std::string_view name) const;

    // For a name that has() has just denied. False if the key is there by now: none is overwritten.
    [[nodiscard]] bool create(ProviderType type, std::string_view name) const;

    // Removes the key for good, with every version and namesake. False if there is no such key.
    [[nodiscard]] bool destroy(ProviderType type, std::string_view name) const;

    // The principal key that the record names, and that proves to have wrapped it.
    [[nodiscard]] Secret principal_key_of(const KeyRecord& record) const;

    [[nodiscard]] Secret unwrap(const KeyRecord& record) const
    {
        return record.unwrap(principal_key_of(record));
    }
};

} // namespace tde
