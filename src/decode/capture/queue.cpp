#include "tdeoutput/decode/capture/queue.hpp"

#include "tdeoutput/decode/capture/row_packs.hpp"

namespace tde::decode {
namespace {

constexpr std::size_t chunk_data_offset = MAXALIGN(SizeofHeapTupleHeader);
constexpr std::size_t chunk_fixed_size = sizeof(Oid) + sizeof(int32) + VARHDRSZ;
static_assert(2 * sizeof(Size) + sizeof(MessagePrefix) + sizeof(ChunkHeader) ==
                  sizeof(HeapTupleData) + chunk_data_offset + chunk_fixed_size,
              "a private message must weigh as much as a queued chunk");

pg::QueuedTuple* copy_row(ReorderBuffer* reorder, const LoggedRow& row, int index)
{
    if (row.image.empty())
        return nullptr;
    pg::QueuedTuple* queued =
        pg::allocate_queued_tuple(reorder, row.image.size() - RowImage::fixed_size);
    HeapTuple tuple = pg::tuple_of(queued);
    tuple->t_len = RowImage::omitted_size + row.image.size();
    tuple->t_tableOid = InvalidOid;
    ItemPointerSetInvalid(&tuple->t_self);
    tuple->t_data->t_choice.t_heap = {};
    tuple->t_data->t_choice.t_heap.t_field3.t_cid = index;
    tuple->t_data->t_ctid = row.position;
    memcpy(pg::image_of(tuple).data(), row.image.data(), row.image.size());
    return queued;
}

void queue_chunk(Stream& stream, XLogRecordBuffer* buffer, const ChunkHeader& header,
                 ConstBytes content)
{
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

// In every format a chunk's value id, number and length word are in the clear.
void queue_toast_row(Stream& stream, XLogRecordBuffer* buffer, RowRecord& record)
{
    const ConstBytes image = record.next_row().image;
    constexpr std::size_t start = chunk_data_offset - RowImage::omitted_size;
    if (image.size() < start + chunk_fixed_size)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("the TOAST chunk at %X/%X is too short", LSN_FORMAT_ARGS(buffer->origptr)));
    const pg::FileId file = pg::file_id(record.file);
    queue_chunk(stream, buffer,
                {ChunkHeader::of_new_row, file.tablespace, file.number, load<Oid>(&image[start]),
                 load<int32>(&image[start + sizeof(Oid)])},
                image.subspan(start + chunk_fixed_size));
}

} // namespace

void queue_withdrawal(Stream& stream, XLogRecordBuffer* buffer)
{
    queue_chunk(stream, buffer, {ChunkHeader::withdraw_all, 0, 0, 0, 0}, {});
}

void queue_old_chunk(Stream& stream, XLogRecordBuffer* buffer, const sealed::OldChunk& chunk)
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
    ReorderBuffer* reorder = stream.context->reorder;
    for (int i = 0; i < record.row_count; ++i) {
        ReorderBufferChange* change = pg::allocate_change(reorder);
        change->action = record.action;
        change->origin_id = XLogRecGetOrigin(buffer->record);
        pg::locator_of(change) = record.file;
        change->data.tp.newtuple = copy_row(reorder, record.next_row(), i);
        change->data.tp.oldtuple = copy_row(reorder, record.old_row, i);
        if (HeapTuple old_row = pg::tuple_of(change->data.tp.oldtuple);
            old_row != nullptr && HeapTupleHeaderGetNatts(old_row->t_data) == 0)
            old_row->t_data->t_choice.t_heap.t_xmax =
                stream.old_keys.current_of(XLogRecGetXid(buffer->record));
        change->data.tp.clear_toast_afterwards = record.ends_batch && i + 1 == record.row_count;
        ReorderBufferQueueChange(reorder, XLogRecGetXid(buffer->record), buffer->origptr, change,
                                 false);
        pack_latest_rows(stream, XLogRecGetXid(buffer->record));
    }
}

} // namespace tde::decode
