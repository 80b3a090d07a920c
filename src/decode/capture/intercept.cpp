#include "tdeoutput/decode/capture/intercept.hpp"

#include "tdeoutput/decode/capture/queue.hpp"
#include "tdeoutput/decode/flaws.hpp"
#include "tdeoutput/decode/replay/callbacks.hpp"
#include "tdeoutput/decode/replay/prepared.hpp"
#include "tdeoutput/decode/send/batching.hpp"
#include "tdeoutput/decode/send/direct_output.hpp"
#include "tdeoutput/decode/send/read_ahead.hpp"
#include "tdeoutput/keys/key_cache.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/origins.hpp"

extern "C" {
#include "replication/snapbuild.h"
}

namespace tde::decode {
namespace {

using DecodeFunction = decltype(RmgrData::rm_decode);
std::array<DecodeFunction, RM_MAX_ID + 1> original_decoders;

void decode_as_usual(LogicalDecodingContext* context, XLogRecordBuffer* buffer)
{
    if (Stream* stream = Stream::find(context))
        stream->packs.finish();
    if (const DecodeFunction original = original_decoders[XLogRecGetRmid(buffer->record)])
        original(context, buffer);
    else
        ReorderBufferProcessXid(context->reorder, XLogRecGetXid(buffer->record), buffer->origptr);
}

// Null while the slot is only being advanced, when there is no plugin.
Stream* find_or_start_stream(LogicalDecodingContext* context)
{
    if (context->fast_forward)
        return nullptr;
    Stream* stream = Stream::find(context);
    if (stream == nullptr) {
        stream = &Stream::create(context);
        hook_reorder_buffer(*stream);
        hook_prepared_transactions(*stream);
        hook_pgoutput(*stream);
        if (stream->pgoutput != nullptr && !stream->pgoutput->messages)
            stream->packs.allow_savepoints();
        batch_sends(context);
    }
    return stream;
}

// The steps that the server takes before it queues any change. False if it would drop this one.
bool admit_change(LogicalDecodingContext* context, XLogRecordBuffer* buffer, Oid database)
{
    const TransactionId xid = XLogRecGetXid(buffer->record);
    ReorderBufferProcessXid(context->reorder, xid, buffer->origptr);
    return SnapBuildCurrentState(context->snapshot_builder) >= SNAPBUILD_FULL_SNAPSHOT &&
           SnapBuildProcessChange(context->snapshot_builder, xid, buffer->origptr) &&
           database == context->slot->data.database &&
           (context->callbacks.filter_by_origin_cb == nullptr ||
            !filter_by_origin_cb_wrapper(context, XLogRecGetOrigin(buffer->record)));
}

void decode_heap(LogicalDecodingContext* context, XLogRecordBuffer* buffer)
{
    Stream* stream = find_or_start_stream(context);
    if (stream == nullptr) {
        decode_as_usual(context, buffer);
        return;
    }
    XLogReaderState* reader = buffer->record;
    RowRecord record(reader);
    if (record.row_count > 0) {
        if (admit_change(context, buffer, pg::file_id(record.file).database))
            queue_rows(*stream, buffer, record);
        read_ahead(context);
    } else if (XLogRecGetOrigin(reader) == keys::key_store_origin) {
        // A transaction with no other change then reaches no plugin, not even as an empty one.
        ReorderBufferProcessXid(context->reorder, XLogRecGetXid(reader), buffer->origptr);
        keys::KeyCache::note_store_record(reader);
    } else if (XLogRecGetOrigin(reader) == pg::conversion_origin) {
        ReorderBufferProcessXid(context->reorder, XLogRecGetXid(reader), buffer->origptr);
    } else {
        // The row of a lost upsert reaches no callback, and neither does this record.
        if (record.withdraws_upsert &&
            admit_change(context, buffer, pg::file_id(record.file).database))
            queue_withdrawal(*stream, buffer);
        decode_as_usual(context, buffer);
    }
}

void note_key_columns(Stream& stream, XLogReaderState* record, const OldKeyColumns& logged)
{
    if (logged.database == stream.context->slot->data.database)
        pg::run_core("could not note a table's key columns", [&] {
            stream.old_keys.note(stream.context->reorder, XLogRecGetXid(record),
                                 sealed::KeyColumns::of(logged));
        });
}

void decode_message(LogicalDecodingContext* context, XLogRecordBuffer* buffer)
{
    Stream* stream = find_or_start_stream(context);
    if (stream == nullptr) {
        decode_as_usual(context, buffer);
        return;
    }
    XLogReaderState* reader = buffer->record;
    OldRowMessage message;
    check_record(
        message.read(bytes_at(XLogRecGetData(reader), XLogRecGetDataLen(reader)), INDEX_MAX_KEYS),
        reader);
    if (!message.chunk)
        decode_as_usual(context, buffer);
    else if (admit_change(context, buffer, message.chunk->header.database))
        queue_old_chunk(*stream, buffer, *message.chunk);
    if (message.key_columns)
        note_key_columns(*stream, reader, *message.key_columns);
    stream->packs.note_message(buffer->endptr);
}

void decode_transaction(LogicalDecodingContext* context, XLogRecordBuffer* buffer)
{
    Stream* stream = Stream::find(context);
    const TransactionId top = stream != nullptr
                                  ? stream->packs.top_of_undone_savepoints(buffer->record)
                                  : InvalidTransactionId;
    decode_as_usual(context, buffer);
    if (TransactionIdIsValid(top))
        stream->packs.drop_undone(top);
    if (stream != nullptr)
        finish_prepare(*stream);
}

void decode_for_format(LogicalDecodingContext* context, XLogRecordBuffer* buffer)
{
    if (Stream* stream = find_or_start_stream(context))
        for (std::size_t i = 0; i < stream->formats.size(); ++i)
            if (format_kinds()[i]->resource_manager == XLogRecGetRmid(buffer->record))
                stream->formats[i]->note_record(buffer->record);
    decode_as_usual(context, buffer);
}

// A slot starts at one of these records. Starting with it lets a format read its keys early.
void decode_standby(LogicalDecodingContext* context, XLogRecordBuffer* buffer)
{
    find_or_start_stream(context);
    decode_as_usual(context, buffer);
}

void intercept(RmgrId manager, DecodeFunction replacement)
{
    RmgrTable[manager].rm_decode = replacement;
}

} // namespace

void intercept_wal_records()
{
    // Any decoder may queue a change, before which a pack must end.
    for (int manager = 0; manager <= RM_MAX_ID; ++manager) {
        original_decoders[manager] = RmgrTable[manager].rm_decode;
        if (original_decoders[manager] != nullptr)
            intercept(manager, decode_as_usual);
    }
    intercept(RM_HEAP_ID, decode_heap);
    intercept(RM_HEAP2_ID, decode_heap);
    intercept(RM_LOGICALMSG_ID, decode_message);
    intercept(RM_XACT_ID, decode_transaction);
    intercept(RM_STANDBY_ID, decode_standby);
    for (const FormatKind* kind : format_kinds())
        if (kind->resource_manager && RmgrIdExists(*kind->resource_manager))
            intercept(*kind->resource_manager, decode_for_format);
}

} // namespace tde::decode
