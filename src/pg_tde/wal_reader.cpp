#include "tdeoutput/pg_tde/wal_reader.hpp"

extern "C" {
#include "access/xlogrecovery.h"
}

namespace tde::pg_tde {

WalReader::~WalReader()
{
    if (reader_ != nullptr && reader_->seg.ws_file >= 0)
        wal_segment_close(reader_);
}

void WalReader::seek(XLogRecPtr lsn)
{
    // The server's choice of timeline assumes that a reader on an old one only moves forward.
    if (reader_ != nullptr && reader_->currTLIValidUntil != InvalidXLogRecPtr &&
        lsn / wal_segment_size < reader_->seg.ws_segno)
        XLogReaderFree(std::exchange(reader_, nullptr));

    if (reader_ == nullptr) {
        XLogReaderRoutine routine{read_local_xlog_page_no_wait, wal_segment_open,
                                  wal_segment_close};
        MemoryContext previous = MemoryContextSwitchTo(owner_);
        reader_ = XLogReaderAllocate(wal_segment_size, nullptr, &routine, &progress_);
        MemoryContextSwitchTo(previous);
        if (reader_ == nullptr)
            ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
    }
    XLogBeginRead(reader_, lsn);
}

XLogReaderState* WalReader::next_record()
{
    const XLogRecPtr lsn = reader_->EndRecPtr;
    char* message = nullptr;
    progress_.end_of_wal = false;
    MemoryContext previous = MemoryContextSwitchTo(owner_); // the reader's buffers grow on demand
    const XLogRecord* record = XLogReadRecord(reader_, &message);
    MemoryContextSwitchTo(previous);
    if (record != nullptr)
        return reader_;
    if (!progress_.end_of_wal)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("could not read WAL at %X/%X: %s", LSN_FORMAT_ARGS(lsn),
                       message != nullptr ? message : "no record there"));
    return nullptr;
}

XLogRecPtr WalReader::catch_up()
{
    if (RecoveryInProgress())
        return GetXLogReplayRecPtr(nullptr);

    // At the start of a page the insert position lies past the header, which nobody has written.
    XLogRecPtr end = GetXLogInsertRecPtr();
    if (XLogSegmentOffset(end, wal_segment_size) == SizeOfXLogLongPHD)
        end -= SizeOfXLogLongPHD;
    else if (end % XLOG_BLCKSZ == SizeOfXLogShortPHD)
        end -= SizeOfXLogShortPHD;
    XLogFlush(end);
    return end;
}

} // namespace tde::pg_tde
