#include "tdeoutput/decode/send/direct_output.hpp"

#include "tdeoutput/decode/send/probe.hpp"
#include "tdeoutput/decode/settings.hpp"

extern "C" {
#include "catalog/pg_publication_rel.h"
#include "utils/catcache.h"
}

namespace tde::decode {
namespace {

// Once pgoutput has written a change of a table, it has sent the table's definition too. That holds
// until an invalidation, and for a streamed transaction only within it. BEGIN precedes the replay's
// first row.
bool pgoutput_would_add_nothing(const PluginCall& call, const Table& table)
{
    const Stream& stream = call.stream;
    return table.sending[call.change->action] == Sending::verbatim && stream.replay_has_sent_row &&
           (call.is_streamed ? table.sent.in_streamed_replay == stream.replay_number
                             : table.sent.unstreamed);
}

void write_row(const PluginCall& call, Table& table)
{
    Stream& stream = call.stream;
    MemoryContext previous = MemoryContextSwitchTo(table.memory);
    if (table.encoder == nullptr)
        table.encoder = RowEncoder::make(call.relation, stream.pgoutput->binary);
    MemoryContextSwitchTo(stream.row_memory);
    OutputPluginPrepareWrite(stream.context, true);
    table.encoder->encode(stream.context->out, call.streamed_xid(), call.relation,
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
    if (may_go_direct && pgoutput_would_add_nothing(call, *table))
        write_row(call, *table);
    else
        call_pgoutput(call, *table, change);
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
