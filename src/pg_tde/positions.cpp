#include "tdeoutput/pg_tde/positions.hpp"

#include "tdeoutput/decode/capture/queue.hpp"

namespace tde::pg_tde {
namespace {

RowPositions read_from_wal(Format& format, ReorderBufferChange* change)
{
    HeapTuple queued = pg::tuple_of(change->data.tp.newtuple);
    format.stream.stats.count(decode::SlotStats::wal_lookups);
    format.wal.seek(change->lsn);
    XLogReaderState* reader = format.wal.next_record();
    std::optional<decode::RowRecord> record;
    if (reader != nullptr && XLogRecGetXid(reader) == change->txn->xid)
        record.emplace(reader);

    if (record && pg::file_id(record->file) == pg::file_id(pg::locator_of(change)) &&
        decode::index_in_record(queued) >= 0 &&
        decode::index_in_record(queued) < record->row_count) {
        for (int i = 0; i < decode::index_in_record(queued); ++i)
            record->next_row();
        const decode::LoggedRow row = record->next_row();
        if (std::ranges::equal(row.image, pg::image_of(queued)))
            return {position_from(row.position), position_from(record->old_row().position)};
    }
    ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("the WAL record at %X/%X is not the change of transaction %u that was decoded "
                   "from it",
                   LSN_FORMAT_ARGS(change->lsn), change->txn->xid));
    pg_unreachable();
}

} // namespace

RowPositions find_positions(Format& format, ReorderBufferChange* change)
{
    const Position cached =
        position_from(decode::cached_position(pg::tuple_of(change->data.tp.newtuple)));
    if (!position_cache || cached.offset == InvalidOffsetNumber)
        return read_from_wal(format, change);
    format.stream.stats.count(decode::SlotStats::cache_hits);
    HeapTuple old_row = pg::tuple_of(change->data.tp.oldtuple);
    return {cached, old_row != nullptr ? position_from(decode::cached_position(old_row)) : cached};
}

} // namespace tde::pg_tde
