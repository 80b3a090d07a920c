// Feeds pg_tde's key finder with what only the server knows: WAL and the catalog.
#pragma once

#include "tdeoutput/pg_tde/format.hpp"

namespace tde::pg_tde {

// Calls `visit` for each record from `position` to the end of WAL, until it returns false.
template <typename Visit>
void read_wal_ahead(Format& format, XLogRecPtr& position, const Visit& visit)
{
    constexpr int records_between_keepalives = 10000;
    const XLogRecPtr end = WalReader::catch_up();
    format.wal.seek(position);
    for (long count = 1; position < end; ++count) {
        XLogReaderState* record = format.wal.next_record();
        if (record == nullptr || !visit(record))
            return;
        position = record->EndRecPtr;
        CHECK_FOR_INTERRUPTS();
        if (count % records_between_keepalives == 0) {
            format.stream.context->end_xact = false;
            OutputPluginUpdateProgress(format.stream.context, false);
        }
    }
}

// The key that file had at `lsn`, when it belonged to `relation`. Null with `stream.failure` set.
KeyCandidates* find_key(Format& format, Oid relation, Oid file_number, XLogRecPtr lsn);

} // namespace tde::pg_tde
