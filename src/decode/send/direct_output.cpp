#include "tdeoutput/decode/send/direct_output.hpp"

#include "tdeoutput/decode/send/probe.hpp"
#include "tdeoutput/decode/settings.hpp"

extern "C" {
#include "catalog/pg_publication_rel.h"
#include "replication/logicalproto.h"
#include "replication/origin.h"
#include "utils/catcache.h"
}

namespace tde::decode {
namespace {

// Once pgoutput has written a change of a table, it has sent the table's definition too. That holds
// until an invalidation, and for a streamed transaction only within it.
bool has_sent_definition(const PluginCall& call, const Table& table)
{
    return call.is_streamed ? table.sent.in_streamed_replay == call.stream.replay_number
                            : table.sent.unstreamed;
}

// pgoutput puts BEGIN off until the transaction's first row, and keeps one flag for that. Null for
// a transaction whose start it has sent at once.
bool* has_begun(const PluginCall& call)
{
    return call.is_streamed ? nullptr : static_cast<bool*>(call.transaction->output_plugin_private);
}

// False if the start is left to pgoutput.
bool write_begin_if_due(const PluginCall& call)
{
    Stream& stream = call.stream;
    if (stream.replay_has_sent_row)
        return true;
    bool* flag = has_begun(call);
    if (flag == nullptr || !stream.knows_begin_flag ||
        call.transaction->origin_id != InvalidRepOriginId)
        return false;
    if (!std::exchange(*flag, true)) {
        OutputPluginPrepareWrite(stream.context, true);
        logicalrep_write_begin(stream.context->out, call.transaction);
        OutputPluginWrite(stream.context, true);
    }
    stream.replay_has_sent_row = true;
    return true;
}

// The flag is no promised interface, so we set it only after seeing pgoutput do so.
void write_through_pgoutput(const PluginCall& call, Table& table)
{
    const bool* flag = has_begun(call);
    const bool is_first = flag != nullptr && !*flag && !call.stream.replay_has_sent_row;
    call_pgoutput(call, table, call.change);
    call.stream.knows_begin_flag |= is_first && *flag && call.stream.replay_has_sent_row;
}

void write_row(const PluginCall& call, Table& table)
{
    Stream& stream = call.stream;
    RowEncoder& encoder = stream.tables.encoder_of(table, call.relation, stream.pgoutput->binary);
    MemoryContext previous = MemoryContextSwitchTo(stream.row_memory);
    OutputPluginPrepareWrite(stream.context, true);
    encoder.encode(stream.context->out, call.streamed_xid(), call.relation,
                   pg::tuple_of(call.change->data.tp.oldtuple),
                   pg::tuple_of(call.change->data.tp.newtuple), call.change->action);
    OutputPluginWrite(stream.context, true);
    MemoryContextSwitchTo(previous);
}

template <bool is_streamed>
void send_change(LogicalDecodingContext* context, ReorderBufferTXN* transaction, Relation relation,
                 ReorderBufferChange* change)
{
    Stream& stream = *Stream::find(context);
    const PluginCall call{stream, transaction, relation, change, is_streamed};
    if (Sending* answer = std::exchange(stream.question, nullptr)) [[unlikely]] {
        *answer = find_sending(call);
        if (*answer == Sending::verbatim && settings::direct_encoding)
            write_begin_if_due(call);
        return;
    }

    const bool may_go_direct = settings::direct_encoding && pg::has_row(change);
    Table* table = &stream.tables.describe(relation);
    if (may_go_direct ? table->sending[change->action] == Sending::unknown : !table->is_examined)
        [[unlikely]] {
        if (may_go_direct)
            find_sending(call);
        else
            look_for_filters(call);
        table = &stream.tables.describe(relation);
    }
    if (may_go_direct && table->sending[change->action] == Sending::verbatim &&
        has_sent_definition(call, *table) && write_begin_if_due(call))
        write_row(call, *table);
    else
        write_through_pgoutput(call, *table);
}

void send_truncate(LogicalDecodingContext* context, ReorderBufferTXN* transaction, int count,
                   Relation* relations, ReorderBufferChange* change)
{
    Stream& stream = *Stream::find(context);
    stream.enter_callback();
    for (Relation relation : std::span(relations, count))
        look_for_filters_of_truncated(stream, relation);
    stream.pgoutput_callbacks.truncate_cb(context, transaction, count, relations, change);
    stream.leave_callback();
}

} // namespace

void hook_pgoutput(Stream& stream)
{
    stream.pgoutput = server_pgoutput_options(stream.context);
    if (stream.pgoutput == nullptr)
        return;
    // A walsender may have run queries, and pgoutput must hold nothing that we have not seen.
    CatalogCacheFlushCatalog(PublicationRelationId);
    CatalogCacheFlushCatalog(PublicationRelRelationId);

    // pgoutput has the same functions for streamed transactions.
    OutputPluginCallbacks& callbacks = stream.context->callbacks;
    stream.pgoutput_callbacks = callbacks;
    callbacks.change_cb = send_change<false>;
    callbacks.stream_change_cb = send_change<true>;
    callbacks.truncate_cb = callbacks.stream_truncate_cb = send_truncate;
}

} // namespace tde::decode
