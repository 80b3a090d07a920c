// Providers that come up with a principal key, with which we then wrap and unwrap. Most hand out
// one that they store. A service that keeps its keys wraps a random one for us, and the result is
// the records' locator.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/providers/key_provider.hpp"

#include <vector>

namespace tde {

// Its texts are sentences, or empty.
struct SourceKey {
    Secret key;
    std::string locator{};
    std::uint64_t maker = 0;  // the cluster whose mark it has, if any
    std::string withdrawal{}; // why nothing more may be wrapped under it
    std::string concern{};    // why it may be lost
};

class KeySource {
public:
    KeySource() = default;
    KeySource(const KeySource&) = delete;
    KeySource& operator=(const KeySource&) = delete;
    KeySource(KeySource&&) = delete;
    KeySource& operator=(KeySource&&) = delete;
    virtual ~KeySource() = default;

    [[nodiscard]] virtual bool has(std::string_view name) = 0;
    // False if the name is taken.
    [[nodiscard]] virtual bool create(std::string_view name, const Secret& key) = 0;
    // False if there is none. A service throws Cause::key_foreign unless this cluster made it.
    [[nodiscard]] virtual bool destroy(std::string_view name) = 0;
    // Whether the name leads to the key that wrapped the record. Only where one key can go by
    // several names, and so be destroyed by any of them.
    [[nodiscard]] virtual bool is_alias(std::string_view /*name*/, const KeyRecord& /*record*/)
    {
        return false;
    }

    // For a database that is to take up the name. Throws unless the key is fit for that.
    [[nodiscard]] virtual SourceKey key_named(std::string_view name) = 0;
    // The one that proves to have wrapped the record, in whatever state.
    [[nodiscard]] virtual SourceKey key_of(const KeyRecord& record) = 0;
};

// Reads the settings. It is called for each request, and never while a key is known.
using ConnectToSource = std::unique_ptr<KeySource> (*)(const ServiceAccess& access);

std::unique_ptr<KeyProvider> provider_over(const ProviderKind& kind, ConnectToSource connect,
                                           const ServiceAccess& access);

// What all sources have to say. `place` is such as "Vault at ...".

bool has_wrapped(const Secret& principal_key, const KeyRecord& record);
std::string key_in(std::string_view name, const std::string& place);
Error missing_key(std::string_view name, const std::string& place);
Error wrong_key(std::string_view name, const std::string& place);
Error wrong_size(std::string_view name, const std::string& place);
Error ambiguous_name(std::string_view name, const std::string& place);
Error foreign_key(std::string_view name, const std::string& place, std::uint64_t maker);

// The mark of a cluster, as services store it, and back. 0 if the text is no mark.
std::string mark_of(std::uint64_t cluster);
std::uint64_t cluster_of(std::string_view mark) noexcept;

} // namespace tde
