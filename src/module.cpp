// What the server calls when it loads the library.

#include "tdeoutput/decode/capture/intercept.hpp"
#include "tdeoutput/decode/handler_lock.hpp"
#include "tdeoutput/decode/send/publications.hpp"
#include "tdeoutput/erasure/commands.hpp"
#include "tdeoutput/heap/default_method.hpp"
#include "tdeoutput/heap/direct_writes.hpp"
#include "tdeoutput/heap/plaintext_files.hpp"
#include "tdeoutput/heap/work_tables.hpp"
#include "tdeoutput/jobs/launcher.hpp"
#include "tdeoutput/keys/dumped_name.hpp"
#include "tdeoutput/keys/guard.hpp"
#include "tdeoutput/pg/server.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/pg/shared_memory.hpp"
#include "tdeoutput/pg_tde/format.hpp"
#include "tdeoutput/pg_tde/freed_keys.hpp"

extern "C" {
#include "replication/output_plugin.h"
#include "storage/ipc.h"

PG_MODULE_MAGIC;
}

namespace {

shmem_request_hook_type previous_shmem_request = nullptr;
shmem_startup_hook_type previous_shmem_startup = nullptr;

// Runs once every preloaded library is in, so their order does not matter.
void finish_preloading()
{
    if (previous_shmem_request != nullptr)
        previous_shmem_request();
    tde::decode::intercept_wal_records();
    tde::pg::request_shared_memory();
}

void start_shared_memory()
{
    if (previous_shmem_startup != nullptr)
        previous_shmem_startup();
    tde::pg::attach_shared_memory(true);
}

// The server reads its catalogs to judge a value from the connection's options, and a walsender
// loads its plugin outside any transaction.
void define_settings()
{
    if (!OidIsValid(MyDatabaseId) || IsTransactionState()) {
        tde::settings::define();
        return;
    }
    MemoryContext previous = CurrentMemoryContext;
    StartTransactionCommand();
    tde::settings::define();
    CommitTransactionCommand();
    MemoryContextSwitchTo(previous);
}

} // namespace

extern "C" PGDLLEXPORT void _PG_init() // NOLINT(bugprone-reserved-identifier)
{
    if (tde::decode::format_kinds().empty()) {
        tde::decode::add_format(tde::decode::tde_heap_format);
        tde::decode::add_format(tde::pg_tde::tuple_level_format);
        tde::decode::add_format(tde::pg_tde::alpha_format);
    }
    if (process_shared_preload_libraries_in_progress) {
        previous_shmem_request = std::exchange(shmem_request_hook, finish_preloading);
        previous_shmem_startup = std::exchange(shmem_startup_hook, start_shared_memory);
        tde::heap::watch_dropped_files();
        RegisterXactCallback(
            [](XactEvent event, void*) { tde::decode::put_off_wait_for_consumers(event); },
            nullptr);
        RegisterResourceReleaseCallback(
            [](ResourceReleasePhase phase, bool, bool is_top_level, void*) {
                if (phase == RESOURCE_RELEASE_AFTER_LOCKS && is_top_level)
                    tde::decode::wait_for_consumers_if_put_off();
            },
            nullptr);
        tde::workers::keep_freed_pg_tde_keys();
        tde::workers::watch_commands();
        tde::workers::register_launcher();
    } else {
        tde::pg::attach_shared_memory(false); // first: if it fails, the load can be tried again
        tde::decode::intercept_wal_records();
    }
    define_settings();
    tde::heap::refuse_direct_writes();
    tde::heap::guard_default_method();
    tde::heap::guard_work_tables();
    tde::keys::name_keys_of_template_copies();
    tde::keys::guard_key_store(); // outermost, so that a command that it skips takes no lock
}

// Loading the library has put the decoder in place, so the plugin itself is the server's pgoutput.
// Publications, row filters, options and protocol versions stay the server's business.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks* callbacks)
{
    tde::decode::load_server_pgoutput(callbacks);
}
