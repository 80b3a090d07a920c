// An output plugin that wraps pgoutput as Citus's does: it sends the rows of a table "t_shard" as
// those of "t". A test links this library into dynamic_library_path under the name pgoutput.
#include "server.hpp"

extern "C" {
#include "replication/logical.h"
#include "utils/lsyscache.h"
}

namespace {

LogicalDecodeChangeCB wrapped_change = nullptr;

void send_as_whole_table(LogicalDecodingContext* context, ReorderBufferTXN* transaction,
                         Relation shard, ReorderBufferChange* change)
{
    Relation whole = RelationIdGetRelation(get_relname_relid("t", RelationGetNamespace(shard)));
    wrapped_change(context, transaction, whole, change);
    RelationClose(whole);
}

} // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks* callbacks)
{
    reinterpret_cast<LogicalOutputPluginInit>(reinterpret_cast<void*>(load_external_function(
        psprintf("%s/pgoutput", pkglib_path), "_PG_output_plugin_init", true, nullptr)))(callbacks);
    wrapped_change = callbacks->change_cb;
    callbacks->change_cb = send_as_whole_table;
}
