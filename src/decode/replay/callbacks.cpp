#include "tdeoutput/decode/replay/callbacks.hpp"

#include "tdeoutput/decode/replay/permission.hpp"
#include "tdeoutput/decode/replay/undecodable.hpp"
#include "tdeoutput/decode/send/batching.hpp"

namespace tde::decode {
namespace {

// Rows that pgoutput does not publish are never decrypted, so they cannot stop the slot. The
// question takes the server's way to the plugin, which may send BEGIN meanwhile. An idle consumer
// then wakes while we decrypt, so for its sake we ask although we know.
template <ReorderBufferApplyChangeCB ReorderBuffer::* plugin_callback>
bool is_wanted(Stream& stream, ReorderBufferTXN* transaction, Relation relation,
               ReorderBufferChange* queued)
{
    const Table& table = stream.tables.describe(relation);
    if (stream.pgoutput == nullptr || table.format == nullptr || !pg::has_row(queued))
        return true;
    Sending sending = table.sending[queued->action];
    if (sending == Sending::unknown ||
        (sending == Sending::verbatim && !stream.replay_has_sent_row &&
         is_consumer_idle(stream.context))) [[unlikely]] {
        stream.question = &sending;
        (stream.original.*plugin_callback)(stream.context->reorder, transaction, relation, queued);
    }
    return sending != Sending::never;
}

struct OpenedChange : ReorderBufferChange {
    pg::QueuedTuple old_row;
    pg::QueuedTuple new_row;
};

// False if the change is skipped. Otherwise `opened` is what the plugin gets.
bool open_for_plugin(Stream& stream, Relation relation, ReorderBufferChange* queued,
                     OpenedChange& opened)
{
    Assert(CurrentMemoryContext == stream.row_memory);
    if (!pg::has_row(queued))
        return true;
    RowChange change{stream,
                     relation,
                     stream.tables.describe(relation),
                     queued,
                     pg::tuple_of(queued->data.tp.oldtuple),
                     pg::tuple_of(queued->data.tp.newtuple)};
    if (change.table.format != nullptr && !authorize(change))
        return false;
    if (!open_change(change)) [[unlikely]] {
        stop_or_skip(change);
        return false;
    }
    opened.data.tp.oldtuple = pg::hold(change.old_row, opened.old_row);
    opened.data.tp.newtuple = pg::hold(change.new_row, opened.new_row);
    return true;
}

template <ReorderBufferApplyChangeCB ReorderBuffer::* plugin_callback>
void on_row(ReorderBuffer* reorder, ReorderBufferTXN* transaction, Relation relation,
            ReorderBufferChange* queued)
{
    Stream& stream = Stream::of(reorder);
    stream.enter_callback();
    const Table& table = stream.tables.describe(relation);

    if (table.format == nullptr && stream.values.is_empty() && !table.is_key_store) {
        (stream.original.*plugin_callback)(reorder, transaction, relation, queued);
    } else if (!table.is_key_store) {
        OpenedChange opened{*queued, {}, {}};
        bool is_open = true;
        if (is_wanted<plugin_callback>(stream, transaction, relation, queued)) {
            MemoryContext previous = MemoryContextSwitchTo(stream.row_memory);
            is_open = open_for_plugin(stream, relation, queued, opened);
            MemoryContextSwitchTo(previous);
        } else {
            // pgoutput sends nothing for a DELETE without a row, but it still keeps the connection
            // alive, as it would for the real change.
            opened.action = REORDER_BUFFER_CHANGE_DELETE;
            opened.data.tp.oldtuple = opened.data.tp.newtuple = nullptr;
        }
        if (is_open)
            (stream.original.*plugin_callback)(reorder, transaction, relation, &opened);
        if (queued->data.tp.clear_toast_afterwards)
            stream.values.clear();
    }
    MemoryContextReset(stream.row_memory);
    note_work();
    stream.leave_callback();
}

// Null if the server would give no plugin a row of that file.
Relation open_decoded_table(const ReorderBuffer* reorder, const pg::Locator& file)
{
    const Oid oid = pg::relation_of_file(pg::file_id(file));
    Relation relation = OidIsValid(oid) ? RelationIdGetRelation(oid) : nullptr;
    if (relation == nullptr)
        elog(ERROR, "could not map file \"%s\" to a relation", pg::path_of(file));
    if (RelationIsLogicallyLogged(relation) && !IsToastRelation(relation) &&
        (!OidIsValid(relation->rd_rel->relrewrite) || reorder->output_rewrites))
        return relation;
    RelationClose(relation);
    return nullptr;
}

void on_pack(ReorderBuffer* reorder, ReorderBufferTXN* transaction, XLogRecPtr lsn,
             ConstBytes content)
{
    PackReader pack(reorder, transaction, lsn, content);
    for (ReorderBufferChange* row = pack.next(); row != nullptr;) {
        const pg::Locator file = pg::locator_of(row);
        Relation relation = open_decoded_table(reorder, file);
        do {
            if (relation != nullptr)
                on_row<&ReorderBuffer::apply_change>(reorder, transaction, relation, row);
            row = pack.next();
        } while (row != nullptr && pg::file_id(pg::locator_of(row)) == pg::file_id(file));
        if (relation != nullptr)
            RelationClose(relation);
    }
    note_work();
}

template <ReorderBufferMessageCB ReorderBuffer::* plugin_callback>
void on_message(ReorderBuffer* reorder, ReorderBufferTXN* transaction, XLogRecPtr lsn,
                bool is_transactional, const char* prefix, Size size, const char* message)
{
    Stream& stream = Stream::of(reorder);
    if (is_transactional && strcmp(prefix, stream.pack_prefix()) == 0) {
        on_pack(reorder, transaction, lsn, bytes_at(message, size));
        return;
    }
    if (!is_transactional || strcmp(prefix, stream.message_prefix.data()) != 0) {
        (stream.original.*plugin_callback)(reorder, transaction, lsn, is_transactional, prefix,
                                           size, message);
        return;
    }
    stream.enter_callback();
    stream.values.add_chunk(reorder, lsn, bytes_at(message, size));
    note_work();
    stream.leave_callback();
}

} // namespace

void hook_reorder_buffer(Stream& stream)
{
    ReorderBuffer* reorder = stream.context->reorder;
    reorder->apply_change = on_row<&ReorderBuffer::apply_change>;
    reorder->stream_change = on_row<&ReorderBuffer::stream_change>;
    reorder->message = on_message<&ReorderBuffer::message>;
    reorder->stream_message = on_message<&ReorderBuffer::stream_message>;
}

} // namespace tde::decode
