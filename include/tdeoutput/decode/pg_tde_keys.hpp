// Feeds pg_tde's key finder with what only the server knows: WAL and the catalog.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

void note_key_record(Stream& stream, XLogReaderState* record);

// The key that file had at `lsn`, when it belonged to `relation`. Null with `stream.failure` set.
pg_tde::KeyCandidates* find_pg_tde_key(Stream& stream, Oid relation, Oid file_number,
                                       XLogRecPtr lsn);

} // namespace tde::decode
