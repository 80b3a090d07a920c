#include "tdeoutput/decode/send/read_ahead.hpp"

#include "tdeoutput/decode/send/batching.hpp"
#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "libpq/libpq.h"
}

namespace tde::decode {
namespace {

constexpr int max_records_between_polls = 200;

bool is_reading_ahead = false;

// A record's length is on its first page.
bool next_record_is_flushed(const LogicalDecodingContext* context)
{
    const XLogReaderState* reader = context->reader;
    const XLogRecPtr page = reader->seg.ws_segno * wal_segment_size + reader->segoff;
    const XLogRecPtr start = reader->EndRecPtr;
    const XLogRecPtr read_end = page + reader->readLen;
    if (start <= page || start + sizeof(XLogRecord::xl_tot_len) > read_end)
        return false;
    const uint64 size =
        load<uint32>(reinterpret_cast<std::uint8_t*>(reader->readBuf + (start - page)));
    if (start + size <= read_end)
        return true;
    const uint64 page_headers = (size / (XLOG_BLCKSZ - SizeOfXLogLongPHD) + 1) * SizeOfXLogLongPHD;
    return !pg::is_failover_slot(*context->slot) && is_flushed(start + size + page_headers);
}

void decode_flushed_records(LogicalDecodingContext* context)
{
    for (int i = 0;
         i < max_records_between_polls && next_record_is_flushed(context) && !pq_is_send_pending();
         ++i) {
        report_position(context->reader->EndRecPtr);
        note_work();
        char* message = nullptr;
        if (XLogReadRecord(context->reader, &message) == nullptr) {
            if (message != nullptr)
                ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                        errmsg("could not read WAL: %s", message));
            return; // the walsender is stopping
        }
        LogicalDecodingProcessRecord(context, context->reader);
    }
}

} // namespace

void read_ahead(LogicalDecodingContext* context)
{
    // A slot that is being made has no position yet, and must stop at its consistent point.
    if (is_reading_ahead || !is_batching(context) ||
        context->slot->data.confirmed_flush == InvalidXLogRecPtr ||
        !next_record_is_flushed(context))
        return;
    is_reading_ahead = true;
    PG_TRY();
    {
        decode_flushed_records(context);
    }
    PG_FINALLY(); // a later stream on this connection must not report our position
    {
        is_reading_ahead = false;
        report_position(InvalidXLogRecPtr);
    }
    PG_END_TRY();
}

} // namespace tde::decode
