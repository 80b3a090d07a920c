#include "tdeoutput/decode/capture/queue.hpp"

#include "tdeoutput/decode/flaws.hpp"
#include "tdeoutput/decode/send/batching.hpp"

namespace tde::decode {
namespace {

static_assert(2 * sizeof(Size) + sizeof(MessagePrefix) + sizeof(ChunkHeader) ==
                  sizeof(HeapTupleData) + RowImage::omitted_size +
                      heap_record::ToastRow::content_at,
              "a private message must weigh as much as a queued chunk");

// One row of a record, and what the decoder must remember of it.
struct CapturedRow {
    LoggedRow logged;
    int index;
    OldKeys::Id key_columns;

    [[nodiscard]] std::size_t tuple_size() const
    {
        return logged.image.empty() ? 0 : RowImage::omitted_size + logged.image.size();
    }

    void write_tuple(void* to) const
    {
        if (logged.image.empty())
            return;
        auto* header = static_cast<HeapTupleHeader>(to);
        header->t_choice.t_heap = {};
        header->t_choice.t_heap.t_xmax = key_columns;
        header->t_choice.t_heap.t_field3.t_cid = index;
        header->t_ctid = logged.position;
        memcpy(static_cast<std::uint8_t*>(to) + RowImage::omitted_size, logged.image.data(),
               logged.image.size());
    }

    pg::QueuedTuple* copy(ReorderBuffer* reorder) const
    {
        if (logged.image.empty())
            return nullptr;
        pg::QueuedTuple* queued =
            pg::allocate_queued_tuple(reorder, logged.image.size() - RowImage::fixed_size);
        HeapTuple tuple = pg::tuple_of(queued);
        tuple->t_len = tuple_size();
        tuple->t_tableOid = InvalidOid;
        ItemPointerSetInvalid(&tuple->t_self);
        write_tuple(tuple->t_data);
        return queued;
    }
};

bool is_sealed(const LoggedRow& row)
{
    return !row.image.empty() && (load<uint16>(row.image.data()) & HEAP_NATTS_MASK) == 0;
}

void queue_chunk(Stream& stream, XLogRecordBuffer* buffer, const ChunkHeader& header,
                 ConstBytes content)
{
    stream.packs.finish();
    ReorderBuffer* reorder = stream.context->reorder;
    const Size size = sizeof header + content.size();
    auto* message = static_cast<std::uint8_t*>(MemoryContextAlloc(reorder->context, size));
    store(message, header);
    if (!content.empty())
        memcpy(message + sizeof header, content.data(), content.size());

    ReorderBufferChange* change = pg::allocate_change(reorder);
    change->action = REORDER_BUFFER_CHANGE_MESSAGE;
    change->origin_id = XLogRecGetOrigin(buffer->record);
    change->data.msg.prefix = MemoryContextStrdup(reorder->context, stream.message_prefix.data());
    change->data.msg.message = reinterpret_cast<char*>(message);
    change->data.msg.message_size = size;
    // As a TOAST insert, so that no streamed block ends between a value and its row.
    ReorderBufferQueueChange(reorder, XLogRecGetXid(buffer->record), buffer->origptr, change, true);
}

void queue_toast_row(Stream& stream, XLogRecordBuffer* buffer, RowRecord& record)
{
    heap_record::ToastRow row;
    check_record(row.read(record.next_row().image), buffer->record);
    const pg::FileId file = pg::file_id(record.file);
    queue_chunk(stream, buffer,
                {ChunkHeader::of_new_row, file.tablespace, file.number, row.value_id, row.number},
                row.content);
}

} // namespace

void queue_withdrawal(Stream& stream, XLogRecordBuffer* buffer)
{
    queue_chunk(stream, buffer, {ChunkHeader::withdraw_all, 0, 0, 0, 0}, {});
}

void queue_old_chunk(Stream& stream, XLogRecordBuffer* buffer, const OldChunk& chunk)
{
    if (OidIsValid(chunk.header.value_id)) {
        queue_chunk(stream, buffer,
                    {ChunkHeader::of_old_row, 0, 0, chunk.header.value_id, chunk.header.number},
                    chunk.sealed);
        return;
    }
    queue_withdrawal(stream, buffer);
    // After a chunk, only an INSERT, an UPDATE or the end of an upsert lets streaming go on. With
    // no upsert pending, the last does nothing else.
    ReorderBufferChange* change = pg::allocate_change(stream.context->reorder);
    change->action = REORDER_BUFFER_CHANGE_INTERNAL_SPEC_ABORT;
    change->origin_id = XLogRecGetOrigin(buffer->record);
    change->data.tp.clear_toast_afterwards = true;
    ReorderBufferQueueChange(stream.context->reorder, XLogRecGetXid(buffer->record),
                             buffer->origptr, change, false);
}

void queue_rows(Stream& stream, XLogRecordBuffer* buffer, RowRecord& record)
{
    if (record.is_toast_chunk) {
        queue_toast_row(stream, buffer, record);
        return;
    }
    // A pack of one row only adds to its latency.
    const bool is_packed =
        !is_consumer_idle(stream.context) && stream.packs.accepts(*buffer, record);
    if (!is_packed)
        stream.packs.finish();
    const TransactionId xid = XLogRecGetXid(buffer->record);
    const RepOriginId origin = XLogRecGetOrigin(buffer->record);
    const LoggedRow logged_old = record.old_row();
    const CapturedRow old_row{logged_old, 0,
                              is_sealed(logged_old) ? stream.old_keys.current_of(xid) : 0};
    for (int i = 0; i < record.row_count; ++i) {
        const CapturedRow new_row{record.next_row(), i, 0};
        const bool ends_batch = record.ends_batch && i + 1 == record.row_count;
        if (is_packed) {
            const PackedRow packed{buffer->origptr,
                                   std::bit_cast<PackedRow::File>(record.file),
                                   xid,
                                   static_cast<uint16>(old_row.tuple_size()),
                                   static_cast<uint16>(new_row.tuple_size()),
                                   origin,
                                   static_cast<PackedRow::Action>(record.action),
                                   ends_batch};
            std::uint8_t* place = stream.packs.add(packed);
            old_row.write_tuple(place + PackedRow::old_tuple_at());
            new_row.write_tuple(place + packed.new_tuple_at());
            continue;
        }
        ReorderBuffer* reorder = stream.context->reorder;
        ReorderBufferChange* change = pg::allocate_change(reorder);
        change->action = record.action;
        change->origin_id = origin;
        pg::locator_of(change) = record.file;
        change->data.tp.newtuple = new_row.copy(reorder);
        change->data.tp.oldtuple = old_row.copy(reorder);
        change->data.tp.clear_toast_afterwards = ends_batch;
        ReorderBufferQueueChange(reorder, xid, buffer->origptr, change, false);
    }
}

} // namespace tde::decode
