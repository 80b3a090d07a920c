// Replication origins that mark writes which the decoder keeps from plugins.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "replication/origin.h"
#include "storage/ipc.h"
}

namespace tde::pg {

// Next to the key store's. The server hands out the lowest free one.
inline constexpr RepOriginId conversion_origin = PG_UINT16_MAX - 2;

inline void restore_origin(int /*code*/, Datum origin)
{
    replorigin_session_origin = DatumGetUInt16(origin);
}

// An abort must not find our origin set, not even that of a process that is ending. `write` must
// change no catalog, since decoding needs those records.
template <typename Write>
void write_with_origin(RepOriginId ours, const Write& write)
{
    const Datum origin = UInt16GetDatum(replorigin_session_origin);
    PG_ENSURE_ERROR_CLEANUP(restore_origin, origin);
    {
        replorigin_session_origin = ours;
        write();
    }
    PG_END_ENSURE_ERROR_CLEANUP(restore_origin, origin);
    restore_origin(0, origin);
}

} // namespace tde::pg
