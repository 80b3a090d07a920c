// Where tde_heap's principal keys live.
#pragma once

#include "tdeoutput/formats/key_record.hpp"

namespace tde {

// A view of the settings, made for one call.
struct KeyProvider {
    ProviderType type;
    std::string_view keyring_file;

    // Throws Cause::key_missing if the provider has no such key.
    [[nodiscard]] Secret fetch(std::string_view name) const;

    // False if the key was there already. A key is never overwritten.
    [[nodiscard]] bool create_if_absent(std::string_view name) const;

    // The record's key, through the principal key that the record names.
    [[nodiscard]] Secret unwrap(const KeyRecord& record) const;
};

} // namespace tde
