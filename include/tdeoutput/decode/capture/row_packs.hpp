// The reorder buffer allocates, accounts for, spills and looks up each change by itself. So rows
// that follow one another in WAL travel through it as one private message, a pack.
//
// A pack ends before any other record that could queue something, so no snapshot, invalidation or
// abort falls within it. It belongs to the top transaction, whatever savepoints its rows have,
// since the server spills each of those to a file of its own.
//
// A logical message has the LSN of the record after it. If the two have different savepoints, their
// order depends on all the lists that the server merges. So that record is never packed, and
// savepoints' rows are only if the consumer gets no messages.
#pragma once

#include "tdeoutput/core/formats/row_pack.hpp"
#include "tdeoutput/decode/capture/row_record.hpp"

namespace tde::decode {

class PackWriter {
public:
    // The prefix marks the messages, and must last.
    PackWriter(LogicalDecodingContext* context, const char* prefix) noexcept
        : context_(context), prefix_(prefix)
    {
    }

    void allow_savepoints() { takes_savepoints_ = true; }
    void note_message(XLogRecPtr end) { message_end_ = end; }
    // Not for a TOAST chunk.
    [[nodiscard]] bool accepts(const XLogRecordBuffer& buffer, const RowRecord& record) const;

    // Returns the place of the row, whose tuples the caller writes.
    std::uint8_t* add(const PackedRow& row);

    // Call before anything else reaches the reorder buffer.
    void finish()
    {
        if (size_ > 0)
            queue();
    }

    // Call the first before the server decodes a transaction's record, and the second afterwards.
    // Undone rows that have been spilled stay in the file until their transaction ends.
    TransactionId top_of_undone_savepoints(XLogReaderState* record) const;
    void drop_undone(TransactionId top_xid);

private:
    // The server restores 4,096 changes at a time whatever their size, so packs must stay small.
    static constexpr std::size_t full_size = 4096;
    static constexpr std::size_t largest_record = BLCKSZ;

    void queue();

    LogicalDecodingContext* context_;
    const char* prefix_;
    bool takes_savepoints_ = false;
    XLogRecPtr message_end_ = InvalidXLogRecPtr;
    TransactionId top_xid_ = InvalidTransactionId;
    std::size_t size_ = 0;
    // A row that is larger than a full pack is alone in one.
    alignas(MAXIMUM_ALIGNOF) std::array<std::uint8_t, 2 * largest_record> content_{};
};

// The changes in a pack, as the server would have queued them.
class PackReader {
public:
    PackReader(ReorderBuffer* reorder, const ReorderBufferTXN* top, XLogRecPtr lsn, ConstBytes pack)
        : reorder_(reorder), top_(top), lsn_(lsn), rest_(pack)
    {
    }

    // Null at the end. Valid until the next call. Leaves out the rows of undone savepoints.
    ReorderBufferChange* next();

private:
    ReorderBuffer* reorder_;
    const ReorderBufferTXN* top_;
    XLogRecPtr lsn_;
    ConstBytes rest_;
    ReorderBufferChange change_{};
    pg::QueuedTuple old_row_{};
    pg::QueuedTuple new_row_{};
};

} // namespace tde::decode
