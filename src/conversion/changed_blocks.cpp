#include "tdeoutput/conversion/changed_blocks.hpp"

#include "tdeoutput/pg/memory.hpp"

#include <bit>

namespace tde::conversion {
namespace {

constexpr BlockNumber word_bits = 64;

// The server gives the start of the next record, which may lie behind a page header that is not
// written yet, and so cannot be flushed.
XLogRecPtr end_of_last_record()
{
    const XLogRecPtr next = GetXLogInsertRecPtr();
    const bool follows_header = XLogSegmentOffset(next, wal_segment_size) == SizeOfXLogLongPHD ||
                                next % XLOG_BLCKSZ == SizeOfXLogShortPHD;
    return follows_header ? next - next % XLOG_BLCKSZ : next;
}

} // namespace

ChangedBlocks::ChangedBlocks(Relation table)
    : file_(pg::file_of(table)), is_logged_(RelationIsPermanent(table)),
      read_until_(end_of_last_record()), words_(pg::allocate<std::uint64_t>(bit_count / word_bits))
{
}

// A segment that is recycled while we read it fails the reader's own checks.
int ChangedBlocks::read_page(XLogReaderState* reader, XLogRecPtr page, int needed,
                             XLogRecPtr /*record*/, char* buffer)
{
    auto& self = *static_cast<ChangedBlocks*>(reader->private_data);
    if (page + needed > self.flushed_)
        return -1;
    if (const XLogSegNo number = page / wal_segment_size;
        self.segment_ < 0 || number != self.segment_number_) {
        self.close();
        std::array<char, MAXPGPATH> path{};
        XLogFilePath(path.data(), GetWALInsertionTimeLine(), number, wal_segment_size);
        self.segment_ = PathNameOpenFile(path.data(), O_RDONLY | PG_BINARY);
        self.segment_number_ = number;
    }
    if (self.segment_ < 0 || FileRead(self.segment_, buffer, XLOG_BLCKSZ,
                                      static_cast<off_t>(XLogSegmentOffset(page, wal_segment_size)),
                                      WAIT_EVENT_WAL_READ) != XLOG_BLCKSZ)
        return -1;
    return static_cast<int>(std::min<XLogRecPtr>(XLOG_BLCKSZ, self.flushed_ - page));
}

bool ChangedBlocks::read_records(XLogReaderState* reader)
{
    XLogBeginRead(reader, read_until_);
    while (reader->EndRecPtr < flushed_) {
        CHECK_FOR_INTERRUPTS();
        if (char* problem = nullptr; XLogReadRecord(reader, &problem) == nullptr)
            return false;
        for (int id = 0; id <= XLogRecMaxBlockId(reader); ++id) {
            pg::Locator file;
            ForkNumber fork = MAIN_FORKNUM;
            BlockNumber block = 0;
            if (XLogRecGetBlockTagExtended(reader, id, &file, &fork, &block, nullptr) &&
                fork == MAIN_FORKNUM && pg::file_id(file) == file_)
                mark(block);
        }
    }
    return true;
}

bool ChangedBlocks::read_wal()
{
    if (!is_logged_)
        return false;
    flushed_ = end_of_last_record();
    if (flushed_ == read_until_)
        return true;
    XLogFlush(flushed_);
    XLogReaderRoutine routine{read_page, nullptr, nullptr};
    XLogReaderState* reader = XLogReaderAllocate(wal_segment_size, nullptr, &routine, this);
    if (reader == nullptr)
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
    const bool is_complete = read_records(reader);
    XLogReaderFree(reader);
    close();
    read_until_ = flushed_;
    return is_complete;
}

void ChangedBlocks::mark(BlockNumber block)
{
    const BlockNumber number = block % bit_count;
    words_[number / word_bits] |= std::uint64_t{1} << (number % word_bits);
    end_ = std::max(end_, number + 1);
}

std::optional<BlockNumber> ChangedBlocks::take(BlockNumber from, BlockNumber end)
{
    for (BlockNumber number = from; number < end; number += word_bits - number % word_bits) {
        std::uint64_t& word = words_[number / word_bits];
        const std::uint64_t rest = word >> (number % word_bits);
        if (rest == 0)
            continue;
        number += std::countr_zero(rest);
        if (number >= end)
            break;
        word &= ~(std::uint64_t{1} << (number % word_bits));
        return number;
    }
    return std::nullopt;
}

void ChangedBlocks::close()
{
    if (segment_ >= 0)
        FileClose(std::exchange(segment_, -1));
}

} // namespace tde::conversion
