// What the server calls when it loads the library.

#include "tdeoutput/audit/retention.hpp"
#include "tdeoutput/audit/standby_keys.hpp"
#include "tdeoutput/conversion/job.hpp"
#include "tdeoutput/decode/row_format.hpp"
#include "tdeoutput/decode/send/publications.hpp"
#include "tdeoutput/decode/settings.hpp"
#include "tdeoutput/erasure/job.hpp"
#include "tdeoutput/erasure/trash_chore.hpp"
#include "tdeoutput/hooks.hpp"
#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/indexes/plain_indexes.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/keys/shared_with_copies.hpp"
#include "tdeoutput/keys/store_jobs.hpp"
#include "tdeoutput/keys/token_chore.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/pg_tde/plug_in.hpp"
#include "tdeoutput/policy/requirement.hpp"
#include "tdeoutput/policy/spills.hpp"
#include "tdeoutput/rekeying/job.hpp"
#include "tdeoutput/statistics/rekeying.hpp"

extern "C" {
#include "replication/output_plugin.h"

PG_MODULE_MAGIC;
}

namespace {

using namespace tde;

constexpr const char* library_version = "1.1.0";

void register_parts()
{
    decode::add_format(decode::tde_heap_format);
    jobs::add(keys::principal_key_check);
    jobs::add(erasure::job);
    jobs::add(conversion::job);
    jobs::add(rekeying::job);
    jobs::add(statistics::rekeying_job);
    jobs::add(audit::retention_job);
    jobs::add(erasure::trash_chore);
    jobs::add(keys::token_chore);
    pg_tde::plug_in();
}

void define_settings()
{
    static char* version = nullptr;
    DefineCustomStringVariable("tdeoutput.version", "The version of the library that is loaded.",
                               nullptr, &version, library_version, PGC_INTERNAL,
                               GUC_DISALLOW_IN_FILE, nullptr, nullptr, nullptr);
    horizon::define_settings();
    keys::define_settings();
    keys::define_key_prefix();
    policy::define_requirement();
    policy::define_spill_setting();
    indexes::define_settings();
    decode::settings::define();
    erasure::define_settings();
    rekeying::define_settings();
    audit::define_settings();
    conversion::define_settings();
    pg_tde::define_settings();
    MarkGUCPrefixReserved("tdeoutput");
    MarkGUCPrefixReserved("tde_heap");
}

// The server reads its catalogs to judge a value from the connection's options, and a walsender
// loads its plugin outside any transaction.
void define_settings_in_transaction()
{
    if (!OidIsValid(MyDatabaseId) || IsTransactionState()) {
        define_settings();
        return;
    }
    MemoryContext previous = CurrentMemoryContext;
    StartTransactionCommand();
    define_settings();
    CommitTransactionCommand();
    MemoryContextSwitchTo(previous);
}

} // namespace

extern "C" PGDLLEXPORT void _PG_init() // NOLINT(bugprone-reserved-identifier)
{
    pg::is_preloaded = process_shared_preload_libraries_in_progress;
    register_parts();
    install_startup_hooks();
    define_settings_in_transaction();
    install_session_hooks();
}

// Loading the library has put the decoder in place, so the plugin itself is the server's pgoutput.
// Publications, row filters, options and protocol versions stay the server's business.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks* callbacks)
{
    decode::load_server_pgoutput(callbacks);
}
