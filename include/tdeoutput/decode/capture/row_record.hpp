// The rows in a WAL record of an INSERT, a multi-insert, an UPDATE or a DELETE, and where they were
// put.
#pragma once

#include "tdeoutput/pg/compat.hpp"

namespace tde::decode {

struct LoggedRow {
    ConstBytes image; // see RowImage; empty if the record has no such row
    ItemPointerData position;
};

class RowRecord {
public:
    // Nothing for other records, and for those that carry no row for decoding, such as a catalog's.
    static std::optional<RowRecord> parse(XLogReaderState* reader);

    // The new rows, in order. Call it `row_count` times. That of a DELETE is empty.
    LoggedRow next_row();
    [[nodiscard]] std::size_t unread_size() const { return rest_.size(); }

    ReorderBufferChangeType action = REORDER_BUFFER_CHANGE_INSERT;
    pg::Locator file{};
    int row_count = 1;
    LoggedRow old_row{};
    bool is_toast_chunk = false;
    // False while later records of the same multi-insert may need TOAST values logged before it.
    bool ends_batch = true;

private:
    ConstBytes rest_;
    BlockNumber block_ = InvalidBlockNumber;
    const OffsetNumber* offsets_ = nullptr; // null if the rows fill a fresh page
    int next_index_ = 0;
    bool is_multi_insert_ = false;
};

} // namespace tde::decode
