// What the server calls when it loads the library.

#include "tdeoutput/decode/intercept.hpp"
#include "tdeoutput/keys/guard.hpp"
#include "tdeoutput/pg/server.hpp"
#include "tdeoutput/pg/settings.hpp"

extern "C" {
#include "replication/output_plugin.h"

PG_MODULE_MAGIC;
}

namespace {

shmem_request_hook_type previous_shmem_request = nullptr;

// Runs once every preloaded library is in, so their order does not matter.
void finish_preloading()
{
    if (previous_shmem_request != nullptr)
        previous_shmem_request();
    tde::decode::intercept_wal_records();
}

} // namespace

extern "C" PGDLLEXPORT void _PG_init() // NOLINT(bugprone-reserved-identifier)
{
    tde::settings::define();
    tde::keys::guard_key_store();
    if (process_shared_preload_libraries_in_progress)
        previous_shmem_request = std::exchange(shmem_request_hook, finish_preloading);
    else
        tde::decode::intercept_wal_records();
}

// Loading the library has put the decoder in place, so the plugin itself is the server's pgoutput.
// Publications, row filters, options and protocol versions stay the server's business.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks* callbacks)
{
    const auto initialize = reinterpret_cast<LogicalOutputPluginInit>(reinterpret_cast<void*>(
        load_external_function("$libdir/pgoutput", "_PG_output_plugin_init", true, nullptr)));
    initialize(callbacks);
}
