// Puts rows and TOAST chunks into the reorder buffer, still encrypted, so that its spill files hold
// nothing that WAL does not.
#pragma once

#include "tdeoutput/core/formats/old_row_message.hpp"
#include "tdeoutput/decode/capture/row_record.hpp"
#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

void queue_rows(Stream& stream, XLogRecordBuffer* buffer, RowRecord& record);
void queue_old_chunk(Stream& stream, XLogRecordBuffer* buffer, const OldChunk& chunk);
// Says that no row will come for the values queued so far.
void queue_withdrawal(Stream& stream, XLogRecordBuffer* buffer);

// The server leaves a queued tuple's transaction fields zero, and spills them with it. We keep
// there the row's position, which row of its record it is, since those share one LSN, and for a
// sealed old row which columns are its key.
inline ItemPointerData cached_position(HeapTuple queued)
{
    return queued->t_data->t_ctid;
}
inline int index_in_record(HeapTuple queued)
{
    return static_cast<int>(queued->t_data->t_choice.t_heap.t_field3.t_cid);
}
inline OldKeys::Id key_columns_of(HeapTuple queued)
{
    return queued->t_data->t_choice.t_heap.t_xmax;
}

} // namespace tde::decode
