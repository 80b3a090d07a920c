#include "tdeoutput/core/providers/key_provider.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/base/text.hpp"

#include <algorithm>

// Each is a ProviderKind in a file of its own.
#define TDE_PROVIDERS(each)                                                                        \
    each(keyring_provider) each(vault_provider) each(kmip_provider) each(command_provider)         \
        each(transit_provider)

namespace tde {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TDE_DECLARE(kind) extern const ProviderKind kind;
#define TDE_ADDRESS(kind) &kind,
// NOLINTEND(bugprone-macro-parentheses)

TDE_PROVIDERS(TDE_DECLARE)

std::span<const ProviderKind* const> provider_kinds() noexcept
{
    static constexpr std::array kinds{TDE_PROVIDERS(TDE_ADDRESS)};
    return kinds;
}

const ProviderKind* find_provider_kind(ProviderType type) noexcept
{
    const auto kinds = provider_kinds();
    const auto found = std::ranges::find(kinds, type, &ProviderKind::type);
    return found != kinds.end() ? *found : nullptr;
}

std::unique_ptr<KeyProvider> open_provider(ProviderType type, const ServiceAccess& access)
{
    const ProviderKind* kind = find_provider_kind(type);
    if (kind == nullptr)
        throw Error(Cause::unsupported, "A key is wrapped by an unknown kind of key provider.");
    return kind->open(access);
}

std::string required(const TextSetting& setting)
{
    const std::string_view value = trimmed(setting.value);
    if (value.empty())
        throw Error(Cause::not_configured, std::string(setting.name) + " is not set.");
    return std::string(value);
}

} // namespace tde
