#include "tdeoutput/keys/providers.hpp"

#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/pg/settings.hpp"

namespace tde::keys {
namespace {

int chosen_provider = 0; // its place among the kinds
int service_timeout_ms = 10000;
int timeout_at_start_ms = 0;
std::optional<SharedKeys> shared_keys;
uint32 wait_event = 0;

// A stray blank would name another file, and a keyring would be made there.
bool trim_path(char** value, void** /*extra*/, GucSource /*source*/)
{
    const std::string_view path = trimmed(*value);
    memmove(*value, path.data(), path.size());
    (*value)[path.size()] = '\0';
    return true;
}

// A key service that keeps its keys gives each database its own. Spare memory is scarce.
Size size_of_shared_keys()
{
    return SharedKeys::size_for(pg::is_preloaded ? 16384 : 128);
}

void define_settings_of(const ProviderKind& kind)
{
    for (TextSetting* text : kind.texts)
        DefineCustomStringVariable(
            text->name, text->description, nullptr, const_cast<char**>(&text->value), text->value,
            text->is_for_sessions ? PGC_SUSET : PGC_SIGHUP, GUC_SUPERUSER_ONLY,
            std::string_view(text->name).ends_with("_file") ? trim_path : nullptr, nullptr,
            nullptr);
    for (PortSetting* port : kind.ports)
        DefineCustomIntVariable(port->name, port->description, nullptr, &port->value, port->value,
                                1, PG_UINT16_MAX, PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
}

} // namespace

void define_settings()
{
    const auto kinds = provider_kinds();
    auto* choices = static_cast<config_enum_entry*>(
        MemoryContextAllocZero(TopMemoryContext, (kinds.size() + 1) * sizeof(config_enum_entry)));
    for (std::size_t i = 0; i < kinds.size(); ++i) {
        choices[i] = {.name = kinds[i]->name, .val = static_cast<int>(i), .hidden = false};
        define_settings_of(*kinds[i]);
    }
    DefineCustomEnumVariable("tde_heap.key_provider", "Where principal keys are made and set from.",
                             "Existing keys stay with their provider until the next rotation.",
                             &chosen_provider, chosen_provider, choices, PGC_SUSET, 0, nullptr,
                             nullptr, nullptr);
    DefineCustomStringVariable("tde_heap.initial_principal_key",
                               "The principal key for a database that has none yet.",
                               "The provider must have it already.", &initial_principal_key, "",
                               PGC_SUSET, 0, nullptr, nullptr, nullptr);
    DefineCustomIntVariable("tdeoutput.key_service_timeout",
                            "How long one call to a key service may take.", nullptr,
                            &service_timeout_ms, service_timeout_ms, 1, INT_MAX, PGC_SUSET,
                            GUC_UNIT_MS, nullptr, nullptr, nullptr);
    timeout_at_start_ms = service_timeout_ms;
}

constexpr pg::SharedArea principal_keys_area{
    .name = "tdeoutput principal keys 2",
    .size = size_of_shared_keys,
    .adopt = [](void* memory) { shared_keys.emplace(bytes_at(memory, size_of_shared_keys())); },
    .initialize = nullptr};

void define_wait_event()
{
    wait_event = pg::define_wait_event("TdeKeyProvider");
}

const ProviderKind& provider_for_new_keys() noexcept
{
    return *provider_kinds()[chosen_provider];
}

const char* name_of(ProviderType provider) noexcept
{
    const ProviderKind* kind = find_provider_kind(provider);
    return kind != nullptr ? kind->name : "unknown";
}

ServiceAccess service_access() noexcept
{
    const auto is_cancelled = [] {
        return InterruptHoldoffCount == 0 && (QueryCancelPending != 0 || ProcDiePending != 0);
    };
    return {{.timeout = std::chrono::milliseconds(service_timeout_ms),
             .is_cancelled = is_cancelled,
             .begin_wait = [] { pgstat_report_wait_start(wait_event); },
             .end_wait = pgstat_report_wait_end},
            shared_keys ? &*shared_keys : nullptr,
            GetSystemIdentifier()};
}

ServiceAccess fresh_service_access() noexcept
{
    return {service_access().limits, nullptr, GetSystemIdentifier()};
}

// A call to a KMS may be billed and audited, so this one also serves the first connection. That
// is worth more than a worker's haste.
ServiceAccess access_for_check_at_start(ProviderType provider) noexcept
{
    const ProviderKind* kind = find_provider_kind(provider);
    if (kind == nullptr || !kind->keeps_keys)
        return fresh_service_access();
    ServiceAccess access = service_access();
    access.limits.timeout = std::chrono::milliseconds(timeout_at_start_ms);
    return access;
}

void forget_principal_key(const KeyRecord& record)
{
    open_provider(record.provider(), service_access())->forget(record);
}

} // namespace tde::keys
