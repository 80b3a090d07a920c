// What the access method offers to sealed statistics. The server's ANALYZE gets no row from it.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::heap {

struct StatisticsEvents {
    void (*on_analyze)(Relation table);
    void (*on_truncate)(Relation table); // not for a temporary one
};

inline StatisticsEvents statistics_events{};

// Decrypts the row that heap's own scan_analyze_next_tuple has put into the slot.
void open_sampled_row(TableScanDesc scan, TupleTableSlot* slot);

} // namespace tde::heap
