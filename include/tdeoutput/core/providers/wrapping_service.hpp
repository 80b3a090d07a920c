// A service whose keys never leave it. Each rotation draws a principal key, and has it wrapped.
// We neither make nor destroy anything there.
#pragma once

#include "tdeoutput/core/providers/key_source.hpp"

namespace tde {

class WrappingService : public KeySource {
public:
    // Only wrapping can tell.
    [[nodiscard]] bool has(std::string_view /*name*/) final { return true; }
    [[nodiscard]] bool create(std::string_view /*name*/, const Secret& /*key*/) final
    {
        return false;
    }
    [[nodiscard]] bool destroy(std::string_view /*name*/) final { return false; }

    // Proves the round trip, since the locator is about to be the key's only copy.
    [[nodiscard]] SourceKey key_named(std::string_view name) final
    {
        SourceKey drawn{Secret::random(Gcm::key_size)};
        drawn.locator = wrap(name, drawn.key);
        std::ignore = unwrap(KeyRecord::wrap(KeyRecord::principal_id, Secret(Gcm::key_size), {}, {},
                                             name, drawn.key, drawn.locator));
        return drawn;
    }

    [[nodiscard]] SourceKey key_of(const KeyRecord& record) final { return unwrap(record); }

private:
    // Returns a locator.
    virtual std::string wrap(std::string_view name, const Secret& key) = 0;
    // Throws unless the result has wrapped the record.
    virtual SourceKey unwrap(const KeyRecord& record) = 0;
};

} // namespace tde
