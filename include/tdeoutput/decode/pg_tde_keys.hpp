// Feeds pg_tde's key finder with what only the server knows: WAL and the catalog.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

// Calls `visit` for each record from `position` to the end of WAL, until it returns false.
template <typename Visit>
void read_wal_ahead(Stream& stream, XLogRecPtr& position, const Visit& visit)
{
    constexpr int records_between_keepalives = 10000;
    const XLogRecPtr end = WalReader::catch_up();
    stream.wal.seek(position);
    for (long count = 1; position < end; ++count) {
        XLogReaderState* record = stream.wal.next_record();
        if (record == nullptr || !visit(record))
            return;
        position = record->EndRecPtr;
        CHECK_FOR_INTERRUPTS();
        if (count % records_between_keepalives == 0) {
            stream.context->end_xact = false;
            OutputPluginUpdateProgress(stream.context, false);
        }
    }
}

void note_key_record(Stream& stream, XLogReaderState* record);

// The key that file had at `lsn`, when it belonged to `relation`. Null with `stream.failure` set.
pg_tde::KeyCandidates* find_pg_tde_key(Stream& stream, Oid relation, Oid file_number,
                                       XLogRecPtr lsn);

} // namespace tde::decode
