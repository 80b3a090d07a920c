#include "tdeoutput/decode/direct_output.hpp"

#include "tdeoutput/decode/publications.hpp"
#include "tdeoutput/pg/settings.hpp"

namespace tde::decode {
namespace {

// We never predict pgoutput's decisions, we observe them. Once it has sent one change of this kind
// for this table, it has sent the table's definition too, and publishes the kind. That holds until
// an invalidation, and for a streamed transaction only within it. BEGIN precedes the replay's first
// row.
bool pgoutput_would_add_nothing(const Stream& stream, const Table::Sent& sent, bool is_streamed)
{
    return stream.replay_has_sent_row &&
           (is_streamed ? sent.in_streamed_replay == stream.replay_number : sent.unstreamed);
}

template <bool is_streamed>
void on_change(LogicalDecodingContext* context, ReorderBufferTXN* transaction, Relation relation,
               ReorderBufferChange* change)
{
    Stream& stream = *Stream::find(context);
    Table& table = stream.tables.describe(relation);
    HeapTuple old_row = pg::tuple_of(change->data.tp.oldtuple);
    HeapTuple new_row = pg::tuple_of(change->data.tp.newtuple);
    Table::Sent& sent = table.sent[change->action];

    if (!table.publishing.is_verbatim || !settings::direct_encoding ||
        (old_row == nullptr && new_row == nullptr) ||
        !pgoutput_would_add_nothing(stream, sent, is_streamed)) {
        resetStringInfo(context->out);
        stream.pgoutput_change(context, transaction, relation, change);
        if (context->out->len > 0) {
            stream.replay_has_sent_row = true;
            if (is_streamed)
                sent.in_streamed_replay = stream.replay_number;
            else
                sent.unstreamed = true;
        }
        return;
    }

    MemoryContext previous = MemoryContextSwitchTo(table.memory);
    if (table.encoder == nullptr)
        table.encoder = output::RowEncoder::make(relation, pgoutput_options(context)->binary);
    MemoryContextSwitchTo(stream.row_memory);
    OutputPluginPrepareWrite(context, true);
    table.encoder->encode(context->out, is_streamed ? change->txn->xid : InvalidTransactionId,
                          relation, old_row, new_row, change->action);
    OutputPluginWrite(context, true);
    MemoryContextSwitchTo(previous);
}

} // namespace

void hook_pgoutput(Stream& stream)
{
    if (pgoutput_options(stream.context) == nullptr)
        return;
    OutputPluginCallbacks& callbacks = stream.context->callbacks;
    stream.pgoutput_change = std::exchange(callbacks.change_cb, on_change<false>);
    callbacks.stream_change_cb = on_change<true>; // pgoutput has one function for both
}

} // namespace tde::decode
