// Stops the slot at bytes that a parser of the core has refused.
#pragma once

#include "tdeoutput/core/base/flaw.hpp"
#include "tdeoutput/pg/server.hpp"

namespace tde::decode {

[[noreturn]] void raise_flaw(Flaw flaw, const char* subject, XLogRecPtr lsn);

inline void check_record(Flaw flaw, const XLogReaderState* reader)
{
    if (flaw != nullptr) [[unlikely]]
        raise_flaw(flaw, "WAL record", reader->ReadRecPtr);
}

} // namespace tde::decode
