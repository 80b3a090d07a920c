#include "tdeoutput/pg/settings.hpp"

#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

extern "C" {
#include "utils/guc.h"
}

namespace tde::settings {

bool is_preloaded = false;
int on_undecodable = raise_error;
bool position_cache = true;
bool batch_sends = true;
bool direct_encoding = true;
bool pack_spills = true;
char* decrypt_role = nullptr;
std::uint64_t decrypt_role_version = 0;
bool decrypt_role_is_lost = false;
char* keyring_file = nullptr;
char* vault_token_file = nullptr;
char* kmip_cert_file = nullptr;
char* kmip_key_file = nullptr;
char* initial_principal_key = nullptr;
int rekey_rate = 16 << 10;
int erasure_rate = 32 << 10;
int standby_timeout = SECS_PER_DAY;

namespace {

int service_timeout_ms = 10000;
int provider_type = static_cast<int>(ProviderType::file);
char* vault_url = nullptr;
char* vault_mount = nullptr;
char* vault_namespace = nullptr;
char* vault_ca_file = nullptr;
char* kmip_host = nullptr;
int kmip_port = 5696;
char* kmip_ca_file = nullptr;

constexpr std::array<config_enum_entry, 4> provider_choices{
    {{"file", static_cast<int>(ProviderType::file), false},
     {"vault", static_cast<int>(ProviderType::vault), false},
     {"kmip", static_cast<int>(ProviderType::kmip), false},
     {nullptr, 0, false}}};

constexpr std::array<config_enum_entry, 3> on_undecodable_choices{
    {{"error", raise_error, false}, {"skip", skip_row, false}, {nullptr, 0, false}}};

void define_fast_path(const char* name, const char* description, bool* variable)
{
    DefineCustomBoolVariable(name, description, "The stream has the same bytes either way.",
                             variable, true, PGC_SUSET, 0, nullptr, nullptr, nullptr);
}

// A stray blank would name another file, and a keyring would be made there.
bool trim_path(char** value, void** /*extra*/, GucSource /*source*/)
{
    const std::string_view path = trimmed(*value);
    memmove(*value, path.data(), path.size());
    (*value)[path.size()] = '\0';
    return true;
}

void define_provider_text(const char* name, const char* description, char** variable,
                          const char* initial = "")
{
    DefineCustomStringVariable(
        name, description, nullptr, variable, initial, PGC_SIGHUP, GUC_SUPERUSER_ONLY,
        std::string_view(name).ends_with("_file") ? trim_path : nullptr, nullptr, nullptr);
}

void define_decrypt_role()
{
    constexpr const char* name = "tdeoutput.decrypt_role";
    decrypt_role_is_lost = GetConfigOption(name, true, false) != nullptr;
    // The server calls this only for a value from someone who may set it.
    const auto accept = [](char** /*value*/, void** /*extra*/, GucSource source) {
        decrypt_role_is_lost &= source == PGC_S_DEFAULT;
        return true;
    };
    DefineCustomStringVariable(
        name, "If set, only its members and superusers get decrypted rows.", nullptr, &decrypt_role,
        "", PGC_SUSET, GUC_IS_NAME, accept, [](const char*, void*) { ++decrypt_role_version; },
        nullptr);
}

void define_decoder_settings()
{
    DefineCustomEnumVariable(
        "tdeoutput.on_undecodable", "What a slot does at a row that it cannot decrypt.",
        "\"skip\" drops it if it is lost for good.", &on_undecodable, raise_error,
        on_undecodable_choices.data(), PGC_SUSET, 0, nullptr, nullptr, nullptr);
    define_decrypt_role();
    DefineCustomIntVariable("tdeoutput.key_service_timeout",
                            "How long one call to Vault or a KMIP server may take.", nullptr,
                            &service_timeout_ms, service_timeout_ms, 1, INT_MAX, PGC_SUSET,
                            GUC_UNIT_MS, nullptr, nullptr, nullptr);
    define_fast_path("tdeoutput.position_cache",
                     "Remembers each row's position instead of reading its WAL record again.",
                     &position_cache);
    define_fast_path("tdeoutput.batch_sends", "Lets a walsender send many messages at once.",
                     &batch_sends);
    define_fast_path("tdeoutput.direct_encoding",
                     "Encodes rows without pgoutput where that is simple.", &direct_encoding);
    define_fast_path("tdeoutput.pack_spills", "Spills a run of small rows to disk as one change.",
                     &pack_spills);
    MarkGUCPrefixReserved("tdeoutput");
}

void define_provider_settings()
{
    DefineCustomEnumVariable("tde_heap.key_provider", "Where principal keys are made and set from.",
                             "Existing keys stay with their provider until the next rotation.",
                             &provider_type, provider_type, provider_choices.data(), PGC_SUSET, 0,
                             nullptr, nullptr, nullptr);
    DefineCustomStringVariable("tde_heap.initial_principal_key",
                               "The principal key for a database that has none yet.",
                               "The provider must have it already.", &initial_principal_key, "",
                               PGC_SUSET, 0, nullptr, nullptr, nullptr);
    define_provider_text("tde_heap.keyring_file", "The file provider's keyring, made on first use.",
                         &keyring_file);
    define_provider_text("tde_heap.vault_url", "Vault's address.", &vault_url);
    define_provider_text("tde_heap.vault_mount", "Where Vault's KV version 2 engine is mounted.",
                         &vault_mount, "secret");
    define_provider_text("tde_heap.vault_namespace", "Vault's namespace, if any.",
                         &vault_namespace);
    define_provider_text("tde_heap.vault_token_file", "The file with the Vault token.",
                         &vault_token_file);
    define_provider_text("tde_heap.vault_ca_file", "The authority for Vault's certificate.",
                         &vault_ca_file);
    define_provider_text("tde_heap.kmip_host", "The KMIP server's host.", &kmip_host);
    DefineCustomIntVariable("tde_heap.kmip_port", "The KMIP server's port.", nullptr, &kmip_port,
                            kmip_port, 1, 65535, PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
    define_provider_text("tde_heap.kmip_ca_file",
                         "The authority for the KMIP server's certificate.", &kmip_ca_file);
    define_provider_text("tde_heap.kmip_cert_file", "Our certificate for the KMIP server.",
                         &kmip_cert_file);
    define_provider_text("tde_heap.kmip_key_file",
                         "Its private key, unless that is in the same file.", &kmip_key_file);
}

void define_rate(const char* name, const char* description, int* variable)
{
    DefineCustomIntVariable(name, description, "0 is no limit.", variable, *variable, 0, INT_MAX,
                            PGC_SIGHUP, GUC_UNIT_KB, nullptr, nullptr, nullptr);
}

} // namespace

ProviderType provider_for_new_keys() noexcept
{
    return static_cast<ProviderType>(provider_type);
}

KeyProviders key_providers() noexcept
{
    return {keyring_file,
            {vault_url, vault_mount, vault_namespace, vault_token_file, vault_ca_file},
            {kmip_host, kmip_ca_file, kmip_cert_file, kmip_key_file, kmip_port},
            service_access()};
}

ServiceAccess service_access() noexcept
{
    const auto is_cancelled = [] {
        return InterruptHoldoffCount == 0 && (QueryCancelPending != 0 || ProcDiePending != 0);
    };
    return {{std::chrono::milliseconds(service_timeout_ms), is_cancelled}, &pg::shared_keys()};
}

const char* name_of(ProviderType provider)
{
    const auto* choice =
        std::ranges::find(provider_choices, static_cast<int>(provider), &config_enum_entry::val);
    return choice != provider_choices.end() && choice->name != nullptr ? choice->name : "unknown";
}

void require_preloaded()
{
    if (!is_preloaded)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("tde_heap needs the library tdeoutput to be preloaded"),
                errhint("Add tdeoutput to shared_preload_libraries, and restart the server."));
}

void define()
{
    is_preloaded = process_shared_preload_libraries_in_progress;
    define_decoder_settings();
    define_provider_settings();
    define_rate("tde_heap.rekey_rate", "How much of a table is re-keyed in a second.", &rekey_rate);
    define_rate("tde_heap.erasure_rate", "How much of the trash is overwritten in a second.",
                &erasure_rate);
    DefineCustomIntVariable(
        "tde_heap.standby_timeout", "How long erasure waits for a standby whose needs are unknown.",
        "After that, a logical slot on that standby may lose rows.", &standby_timeout,
        standby_timeout, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_S, nullptr, nullptr, nullptr);
    MarkGUCPrefixReserved("tde_heap");
}

} // namespace tde::settings
