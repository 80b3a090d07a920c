// The rows in a WAL record of an INSERT, a multi-insert, an UPDATE or a DELETE, and where they were
// put.
#pragma once

#include "tdeoutput/core/formats/heap_record.hpp"
#include "tdeoutput/pg/compat.hpp"

namespace tde::decode {

struct LoggedRow {
    ConstBytes image; // see RowImage; empty if the record has no such row
    ItemPointerData position;
};

class RowRecord : private heap_record::Rows {
public:
    // Any other record has no rows. Raises an error for a malformed one.
    explicit RowRecord(XLogReaderState* reader);

    // The new rows, in order. Call it `row_count` times. That of a DELETE is empty.
    LoggedRow next_row() { return located(Rows::next_row(), block_); }
    [[nodiscard]] LoggedRow old_row() const { return located(old, old_block_); }

    using Rows::ends_batch;
    using Rows::is_toast_chunk;
    using Rows::row_count;
    using Rows::unread_size;
    using Rows::withdraws_upsert;

    ReorderBufferChangeType action = REORDER_BUFFER_CHANGE_INSERT;
    pg::Locator file{};

private:
    static LoggedRow located(const heap_record::Row& row, BlockNumber block)
    {
        LoggedRow logged{row.image, {}};
        ItemPointerSet(&logged.position, block, row.offset);
        return logged;
    }

    BlockNumber block_ = InvalidBlockNumber;
    BlockNumber old_block_ = InvalidBlockNumber;
};

} // namespace tde::decode
