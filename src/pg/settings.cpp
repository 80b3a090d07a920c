#include "tdeoutput/pg/settings.hpp"

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "utils/guc.h"
}

namespace tde::settings {

int on_undecodable = raise_error;
bool position_cache = true;
bool batch_sends = true;
bool direct_encoding = true;
char* keyring_file = nullptr;
char* initial_principal_key = nullptr;

namespace {

bool is_preloaded = false;
int provider_type = static_cast<int>(ProviderType::file);

constexpr std::array<config_enum_entry, 2> provider_choices{
    {{"file", static_cast<int>(ProviderType::file), false}, {nullptr, 0, false}}};

constexpr std::array<config_enum_entry, 3> on_undecodable_choices{
    {{"error", raise_error, false}, {"skip", skip_row, false}, {nullptr, 0, false}}};

void define_fast_path(const char* name, const char* description, bool* variable)
{
    DefineCustomBoolVariable(name, description, "The stream has the same bytes either way.",
                             variable, true, PGC_SUSET, 0, nullptr, nullptr, nullptr);
}

} // namespace

KeyProvider key_provider() noexcept
{
    return {static_cast<ProviderType>(provider_type), keyring_file};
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
    DefineCustomEnumVariable(
        "tdeoutput.on_undecodable", "What a slot does at a row that it cannot decrypt.",
        "With \"skip\", the consumer never gets that row.", &on_undecodable, raise_error,
        on_undecodable_choices.data(), PGC_SUSET, 0, nullptr, nullptr, nullptr);
    define_fast_path("tdeoutput.position_cache",
                     "Remembers each row's position instead of reading its WAL record again.",
                     &position_cache);
    define_fast_path("tdeoutput.batch_sends", "Lets a walsender send many messages at once.",
                     &batch_sends);
    define_fast_path("tdeoutput.direct_encoding",
                     "Encodes rows without pgoutput where that is simple.", &direct_encoding);
    MarkGUCPrefixReserved("tdeoutput");

    DefineCustomEnumVariable("tde_heap.key_provider", "Where principal keys are kept.", nullptr,
                             &provider_type, static_cast<int>(ProviderType::file),
                             provider_choices.data(), PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
    DefineCustomStringVariable("tde_heap.keyring_file", "The file provider's keyring.",
                               "It is made on first use.", &keyring_file, "", PGC_SIGHUP,
                               GUC_SUPERUSER_ONLY, nullptr, nullptr, nullptr);
    DefineCustomStringVariable("tde_heap.initial_principal_key",
                               "The principal key for a database that has none yet.",
                               "The provider must have it already.", &initial_principal_key, "",
                               PGC_SUSET, 0, nullptr, nullptr, nullptr);
    MarkGUCPrefixReserved("tde_heap");
}

} // namespace tde::settings
