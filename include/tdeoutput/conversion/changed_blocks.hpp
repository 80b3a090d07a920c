// The blocks of a table that need another look: those that WAL has named since, and those that the
// caller marks. It holds no WAL back. When records are gone, or the table has none, it says so, and
// the caller compares every block.
#pragma once

#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "storage/fd.h"
}

namespace tde::conversion {

class ChangedBlocks {
public:
    // A bit stands for every block with that remainder, so the memory is the same for any table.
    static constexpr BlockNumber bit_count = 1U << 23;

    // Follows the changes from now on. Its memory is of the current context.
    explicit ChangedBlocks(Relation table);

    // Takes in all WAL that was written before the call. False if changes may have been missed
    // since the last.
    [[nodiscard]] bool read_wal();

    void mark(BlockNumber block);
    // Clears the first bit in [from, end) that is set, and returns its number.
    std::optional<BlockNumber> take(BlockNumber from, BlockNumber end);

    // No later bit has ever been set.
    [[nodiscard]] BlockNumber end() const { return end_; }

    void close();

private:
    static int read_page(XLogReaderState* reader, XLogRecPtr page, int needed, XLogRecPtr record,
                         char* buffer);
    bool read_records(XLogReaderState* reader);

    pg::FileId file_;
    bool is_logged_;
    XLogRecPtr read_until_;
    XLogRecPtr flushed_ = InvalidXLogRecPtr;
    File segment_ = -1;
    XLogSegNo segment_number_ = 0;
    std::uint64_t* words_;
    BlockNumber end_ = 0;
};

} // namespace tde::conversion
