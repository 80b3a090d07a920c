// The reorder buffer writes each change to a spill file with one system call, and reads it back
// with two. So once a transaction has spilled, a run of its small rows becomes a single change.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

// Call after a row of that transaction was queued.
void pack_latest_rows(Stream& stream, TransactionId xid);

bool is_pack(const ReorderBufferChange* change);

// The changes in a pack, as they were queued.
class PackReader {
public:
    explicit PackReader(const ReorderBufferChange* pack);

    // Null at the end. Valid until the next call.
    ReorderBufferChange* next();

private:
    pg::QueuedTuple* take_tuple(pg::QueuedTuple& holder, uint32 size);

    ReorderBufferChange change_;
    pg::QueuedTuple old_row_{};
    pg::QueuedTuple new_row_{};
    Bytes rest_;
};

} // namespace tde::decode
