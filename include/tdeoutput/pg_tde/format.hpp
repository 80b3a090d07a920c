// The row format of pg_tde's tuple-level tables, with what one stream knows about their keys.
#pragma once

#include "tdeoutput/core/base/recent_failures.hpp"
#include "tdeoutput/decode/replay/row_change.hpp"
#include "tdeoutput/pg_tde/core/key_finder.hpp"
#include "tdeoutput/pg_tde/wal_reader.hpp"

namespace tde::pg_tde {

using decode::RowChange;
using decode::ToastValue;

struct Format final : decode::RowFormat {
    explicit Format(decode::Stream& stream);

    static Format& of(const RowChange& change)
    {
        return static_cast<Format&>(*change.table.format);
    }

    bool open_rows(RowChange& change) override;
    bool open_value(RowChange& change, int column, const varatt_external& pointer,
                    ToastValue& value) override;
    void note_record(XLogReaderState* record) override;
    void wipe_keys() noexcept override;

    decode::Stream& stream;
    WalReader wal;
    XLogRecPtr keys_read_up_to = InvalidXLogRecPtr;
    KeyFinder finder;
    std::set<std::pair<Oid, uint64>> refuted_keys; // by file number and fingerprint
    std::set<std::string> examined_principals;
    RecentFailures failures;                                       // by file number
    std::optional<RecentFailures::Clock::time_point> search_start; // for the current row
};

extern const decode::FormatKind tuple_level_format;
// Encrypted too, with key files that we cannot read.
extern const decode::FormatKind alpha_format;

} // namespace tde::pg_tde
