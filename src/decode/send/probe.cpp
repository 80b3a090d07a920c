#include "tdeoutput/decode/send/probe.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "replication/logicalproto.h"
}

namespace tde::decode {
namespace {

struct Tap {
    LogicalOutputPluginWriterPrepareWrite prepare_write;
    LogicalOutputPluginWriterWrite write;
    int message_start; // after the walsender's header
    bool has_row;
} tap;

void prepare_tapped_write(LogicalDecodingContext* context, XLogRecPtr lsn, TransactionId xid,
                          bool is_last)
{
    tap.prepare_write(context, lsn, xid, is_last);
    tap.message_start = context->out->len;
}

void write_unless_row(LogicalDecodingContext* context, XLogRecPtr lsn, TransactionId xid,
                      bool is_last)
{
    const char kind = context->out->data[tap.message_start];
    tap.has_row = kind == LOGICAL_REP_MSG_INSERT || kind == LOGICAL_REP_MSG_UPDATE ||
                  kind == LOGICAL_REP_MSG_DELETE;
    if (!tap.has_row)
        tap.write(context, lsn, xid, is_last);
}

// The row's message, which is not sent. Empty if pgoutput writes none.
std::string_view message_for(const PluginCall& call, Table& table, ReorderBufferChange* probe)
{
    LogicalDecodingContext* context = call.stream.context;
    tap = {std::exchange(context->prepare_write, prepare_tapped_write),
           std::exchange(context->write, write_unless_row), 0, false};
    PG_TRY();
    {
        call_pgoutput(call, table, probe);
    }
    PG_FINALLY(); // the stream outlives the error of a concurrent abort
    {
        context->prepare_write = tap.prepare_write;
        context->write = tap.write;
    }
    PG_END_TRY();
    return tap.has_row
               ? std::string_view(context->out->data, context->out->len).substr(tap.message_start)
               : std::string_view();
}

HeapTuple row_of_nulls(TupleDesc descriptor)
{
    auto* nulls = pg::allocate<bool>(descriptor->natts);
    std::fill_n(nulls, descriptor->natts, true);
    return heap_form_tuple(descriptor, pg::allocate<Datum>(descriptor->natts), nulls);
}

Sending probe(const PluginCall& call, Table& table)
{
    const ReorderBufferChangeType action = call.change->action;
    HeapTuple row = row_of_nulls(RelationGetDescr(call.relation));
    HeapTuple old_row = action == REORDER_BUFFER_CHANGE_DELETE ? row : nullptr;
    HeapTuple new_row = action == REORDER_BUFFER_CHANGE_DELETE ? nullptr : row;
    ReorderBufferChange change = *call.change;
    pg::QueuedTuple holder{};
    change.data.tp.oldtuple = pg::hold(old_row, holder);
    change.data.tp.newtuple = pg::hold(new_row, holder);

    const std::string_view theirs = message_for(call, table, &change);
    if (theirs.empty())
        return Sending::never;
    StringInfoData ours;
    initStringInfo(&ours);
    call.stream.tables.encoder_of(table, call.relation, call.stream.pgoutput->binary)
        .encode(&ours, call.streamed_xid(), call.relation, old_row, new_row, action);
    return theirs == std::string_view(ours.data, ours.len) ? Sending::verbatim
                                                           : Sending::through_pgoutput;
}

std::optional<PublicationActions> look(Stream& stream, Relation relation)
{
    // Both only grow, and the snapshot differs only where one of them does.
    return stream.filters.look(*stream.pgoutput, relation,
                               stream.replay_number + stream.tables.epoch());
}

// pgoutput makes up its mind about the table, and sends nothing, for a DELETE without a row.
void examine(const PluginCall& call, Table& table)
{
    ReorderBufferChange nothing = *call.change;
    nothing.action = REORDER_BUFFER_CHANGE_DELETE;
    nothing.data.tp.oldtuple = nothing.data.tp.newtuple = nullptr;
    call_pgoutput(call, table, &nothing);
    if (const std::optional<PublicationActions> actions = look(call.stream, call.relation)) {
        const auto sending = [](bool may_be_published) {
            return may_be_published ? Sending::through_pgoutput : Sending::never;
        };
        table.sending[REORDER_BUFFER_CHANGE_INSERT] = sending(actions->pubinsert);
        table.sending[REORDER_BUFFER_CHANGE_UPDATE] = sending(actions->pubupdate);
        table.sending[REORDER_BUFFER_CHANGE_DELETE] = sending(actions->pubdelete);
    }
    table.is_examined = true;
    call.stream.memberships.note_new_table();
}

// Null if invalidations keep arriving while we look.
Table* examined_table(const PluginCall& call)
{
    constexpr int max_attempts = 10;
    for (int i = 0; i < max_attempts; ++i) {
        Table& table = call.stream.tables.describe(call.relation);
        if (table.is_examined)
            return &table;
        examine(call, table);
    }
    return nullptr;
}

} // namespace

void call_pgoutput(const PluginCall& call, Table& table, ReorderBufferChange* change)
{
    Stream& stream = call.stream;
    resetStringInfo(stream.context->out);
    stream.pgoutput_callbacks.change_cb(stream.context, call.transaction, call.relation, change);
    if (stream.context->out->len == 0)
        return;
    stream.replay_has_sent_row = true;
    if (call.is_streamed)
        table.sent.in_streamed_replay = stream.replay_number;
    else
        table.sent.unstreamed = true;
}

void look_for_filters(const PluginCall& call)
{
    MemoryContext previous = MemoryContextSwitchTo(call.stream.row_memory);
    examined_table(call);
    MemoryContextSwitchTo(previous);
}

void look_for_filters_of_truncated(Stream& stream, Relation relation)
{
    MemoryContext previous = MemoryContextSwitchTo(stream.row_memory);
    look(stream, relation);
    MemoryContextReset(MemoryContextSwitchTo(previous));
}

Sending find_sending(const PluginCall& call)
{
    MemoryContext previous = MemoryContextSwitchTo(call.stream.row_memory);
    Sending sending = Sending::through_pgoutput;
    if (Table* table = examined_table(call)) {
        Sending& known = table->sending[call.change->action];
        if (known == Sending::unknown)
            known = probe(call, *table);
        sending = known;
    }
    MemoryContextSwitchTo(previous);
    return sending;
}

} // namespace tde::decode
