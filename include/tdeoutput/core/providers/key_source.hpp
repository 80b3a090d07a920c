// Providers that hand out their principal keys, with which we then wrap and unwrap.
#pragma once

#include "tdeoutput/core/providers/key_provider.hpp"

#include <vector>

namespace tde {

class KeySource {
public:
    KeySource() = default;
    KeySource(const KeySource&) = delete;
    KeySource& operator=(const KeySource&) = delete;
    KeySource(KeySource&&) = delete;
    KeySource& operator=(KeySource&&) = delete;
    virtual ~KeySource() = default;

    // Every key of that name: not all sources keep names unique.
    [[nodiscard]] virtual std::vector<Secret> fetch(std::string_view name) = 0;
    [[nodiscard]] virtual bool has(std::string_view name) { return !fetch(name).empty(); }
    // False if the name is taken.
    [[nodiscard]] virtual bool create(std::string_view name, const Secret& key) = 0;
    // With all versions and namesakes. False if there is none.
    [[nodiscard]] virtual bool destroy(std::string_view name) = 0;
    [[nodiscard]] virtual std::string describe() const = 0;
};

// Reads the settings. It is called for each request, and never while a key is known.
using ConnectToSource = std::unique_ptr<KeySource> (*)(const CallLimits& limits);

std::unique_ptr<KeyProvider> provider_over(const ProviderKind& kind, ConnectToSource connect,
                                           const ServiceAccess& access);

} // namespace tde
