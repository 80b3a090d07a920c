#include "tdeoutput/decode/callbacks.hpp"

#include "tdeoutput/decode/permission.hpp"
#include "tdeoutput/decode/row_change.hpp"
#include "tdeoutput/decode/row_packs.hpp"
#include "tdeoutput/output/batching.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/settings.hpp"

namespace tde::decode {
namespace {

Stream& stream_of(const ReorderBuffer* reorder)
{
    return *Stream::find(static_cast<const LogicalDecodingContext*>(reorder->private_data));
}

bool is_published(const Table& table, ReorderBufferChangeType action)
{
    if (table.format == Format::plain)
        return true; // the plugin's business
    if (action == REORDER_BUFFER_CHANGE_UPDATE)
        return table.publishing.actions.pubupdate;
    return action == REORDER_BUFFER_CHANGE_DELETE ? table.publishing.actions.pubdelete
                                                  : table.publishing.actions.pubinsert;
}

void report_undecodable(const RowChange& change)
{
    Stream& stream = change.stream;
    const Cause cause = stream.failure.cause;
    if (change.table.format == Format::pg_tde &&
        (cause == Cause::key_wrong || cause == Cause::row_damaged))
        stream.pg_tde_keys.distrust();
    stream.wipe_keys(); // also, so that a mended keyring is read again
    const bool skips = settings::on_undecodable == settings::skip_row && !may_pass(cause);
    const char* what =
        psprintf("%s a row of table \"%s\" at %X/%X", skips ? "skipped" : "could not decode",
                 pg::qualified_name(change.relation), LSN_FORMAT_ARGS(change.queued->lsn));
    const char* slot = NameStr(stream.context->slot->data.name);
    const char* remedy =
        skips ? psprintf("The consumer of slot \"%s\" lacks this change. Reset "
                         "tdeoutput.on_undecodable once the slot has passed the lost rows.",
                         slot)
              : psprintf("%s Slot \"%s\" stays where it is.%s", pg::usual_remedy(cause), slot,
                         may_pass(cause) ? ""
                                         : " To pass a row that is lost for good, set "
                                           "tdeoutput.on_undecodable to \"skip\".");
    note_error(stream.stats, pg::sqlstate_of(cause),
               psprintf("%s: %s", what, stream.failure.detail.data()));
    stream.stats.count(SlotStats::skipped_rows, skips ? 1 : 0);
    pg::report(skips ? WARNING : ERROR, stream.failure, what, remedy);
}

// False if the plugin must not hear of the change. Otherwise `opened` is what it gets.
bool open_for_plugin(RowChange& change, ReorderBufferChange& opened)
{
    if (!is_published(change.table, opened.action)) {
        // pgoutput sends nothing for a DELETE without a row, but it still checks its publications
        // and keeps the connection alive, as it would for the real change.
        opened.action = REORDER_BUFFER_CHANGE_DELETE;
        change.old_row = nullptr;
        change.new_row = nullptr;
    } else {
        if (change.table.format != Format::plain)
            authorize(change.stream, change.relation, change.table);
        if (!open_change(change)) {
            report_undecodable(change);
            return false;
        }
    }
    opened.data.tp.oldtuple = pg::as_queued(change.old_row);
    opened.data.tp.newtuple = pg::as_queued(change.new_row);
    return true;
}

template <ReorderBufferApplyChangeCB ReorderBuffer::* plugin_callback>
void on_row(ReorderBuffer* reorder, ReorderBufferTXN* transaction, Relation relation,
            ReorderBufferChange* queued)
{
    Stream& stream = stream_of(reorder);
    stream.enter_callback();
    Table& table = stream.tables.describe(relation);

    if (table.format == Format::plain && stream.values.is_empty()) {
        (stream.original.*plugin_callback)(reorder, transaction, relation, queued);
    } else if (table.format != Format::key_store) {
        RowChange change{stream,
                         relation,
                         table,
                         queued,
                         pg::tuple_of(queued->data.tp.oldtuple),
                         pg::tuple_of(queued->data.tp.newtuple)};
        ReorderBufferChange opened = *queued;
        MemoryContext previous = MemoryContextSwitchTo(stream.row_memory);
        const bool is_open = open_for_plugin(change, opened);
        MemoryContextSwitchTo(previous);
        if (is_open)
            (stream.original.*plugin_callback)(reorder, transaction, relation, &opened);
        if (queued->data.tp.clear_toast_afterwards)
            stream.values.clear();
    }
    MemoryContextReset(stream.row_memory);
    output::note_work();
    stream.leave_callback();
}

template <ReorderBufferApplyChangeCB ReorderBuffer::* plugin_callback>
void on_change(ReorderBuffer* reorder, ReorderBufferTXN* transaction, Relation relation,
               ReorderBufferChange* queued)
{
    if (!is_pack(queued)) {
        on_row<plugin_callback>(reorder, transaction, relation, queued);
        return;
    }
    PackReader pack(queued);
    while (ReorderBufferChange* row = pack.next())
        on_row<plugin_callback>(reorder, transaction, relation, row);
}

template <ReorderBufferMessageCB ReorderBuffer::* plugin_callback>
void on_message(ReorderBuffer* reorder, ReorderBufferTXN* transaction, XLogRecPtr lsn,
                bool is_transactional, const char* prefix, Size size, const char* message)
{
    Stream& stream = stream_of(reorder);
    if (!is_transactional || strcmp(prefix, stream.message_prefix.data()) != 0) {
        (stream.original.*plugin_callback)(reorder, transaction, lsn, is_transactional, prefix,
                                           size, message);
        return;
    }
    stream.enter_callback();
    stream.values.add_chunk(reorder, lsn, bytes_at(message, size));
    output::note_work();
    stream.leave_callback();
}

} // namespace

void hook_reorder_buffer(Stream& stream)
{
    ReorderBuffer* reorder = stream.context->reorder;
    reorder->apply_change = on_change<&ReorderBuffer::apply_change>;
    reorder->stream_change = on_change<&ReorderBuffer::stream_change>;
    reorder->message = on_message<&ReorderBuffer::message>;
    reorder->stream_message = on_message<&ReorderBuffer::stream_message>;
}

} // namespace tde::decode
