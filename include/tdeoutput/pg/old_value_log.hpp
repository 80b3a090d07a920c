// WAL records for the TOAST values of tde_heap's old rows.
//
// heap inlines those values into the old image, in the clear. We log the old envelope as it is,
// after copies of its sealed chunks. Each is a logical message addressed to no database, which
// every other reader of WAL ignores and pg_logical_emit_message cannot forge.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

struct OldChunk {
    struct Header {
        Oid database;
        Oid value_id; // InvalidOid: no row will use the chunks so far
        int32 number;
    };
    Header header;
    ConstBytes sealed;
};

void log_old_chunk(Oid value_id, int32 number, ConstBytes sealed);
void log_end_of_old_chunks();

// Nothing for any other logical message.
std::optional<OldChunk> parse_old_chunk(XLogReaderState* record);

} // namespace tde::pg
