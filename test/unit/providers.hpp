#pragma once

#include "tdeoutput/core/providers/key_provider.hpp"

namespace tde::test {

inline constexpr ProviderType file{1};
inline constexpr ProviderType vault{2};

inline constexpr CallLimits patient{std::chrono::minutes(5), [] { return false; }};

// As the server would. The text must outlast its use.
inline void configure(std::string_view name, const char* text)
{
    for (const ProviderKind* kind : provider_kinds())
        for (TextSetting* setting : kind->texts)
            if (setting->name == name)
                setting->value = text;
}

// All of these share the latest path.
inline std::unique_ptr<KeyProvider> file_provider(const std::string& path,
                                                  const CallLimits& limits = patient)
{
    static std::string configured;
    configured = path;
    configure("tde_heap.keyring_file", configured.c_str());
    return open_provider(file, {limits, nullptr});
}

inline KeyRecord wrap_under(const std::unique_ptr<KeyProvider>& provider, std::string_view name)
{
    return provider->wrap({1, Secret(32), {}}, name);
}

} // namespace tde::test
