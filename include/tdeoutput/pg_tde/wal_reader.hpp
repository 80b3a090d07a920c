// A second reader of WAL, beside the slot's own.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "access/xlogutils.h"
}

namespace tde::pg_tde {

class WalReader {
public:
    explicit WalReader(MemoryContext owner) noexcept : owner_(owner) {}
    WalReader(const WalReader&) = delete;
    WalReader& operator=(const WalReader&) = delete;
    WalReader(WalReader&&) = delete;
    WalReader& operator=(WalReader&&) = delete;
    ~WalReader();

    void seek(XLogRecPtr lsn);
    // Null at the end of the WAL that is flushed or replayed.
    XLogReaderState* next_record();

    // Makes all that was logged so far readable, and returns where it ends.
    static XLogRecPtr catch_up();

private:
    MemoryContext owner_;
    XLogReaderState* reader_ = nullptr;
    ReadLocalXLogPageNoWaitPrivate progress_{};
};

} // namespace tde::pg_tde
