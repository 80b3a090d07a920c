#include "tdeoutput/decode/capture/row_record.hpp"

namespace tde::decode {

std::optional<RowRecord> RowRecord::parse(XLogReaderState* reader)
{
    const uint8 kind = XLogRecGetInfo(reader) & XLOG_HEAP_OPMASK;
    const RmgrId manager = XLogRecGetRmid(reader);
    const char* main_data = XLogRecGetData(reader);
    RowRecord record;

    if (manager == RM_HEAP_ID && kind == XLOG_HEAP_INSERT) {
        const auto* insert = reinterpret_cast<const xl_heap_insert*>(main_data);
        if ((insert->flags & XLH_INSERT_CONTAINS_NEW_TUPLE) == 0)
            return std::nullopt;
        if ((insert->flags & XLH_INSERT_IS_SPECULATIVE) != 0)
            record.action = REORDER_BUFFER_CHANGE_INTERNAL_SPEC_INSERT;
        record.is_toast_chunk = (insert->flags & XLH_INSERT_ON_TOAST_RELATION) != 0;
        record.offsets_ = &insert->offnum;
    } else if (manager == RM_HEAP_ID &&
               (kind == XLOG_HEAP_UPDATE || kind == XLOG_HEAP_HOT_UPDATE)) {
        const auto* update = reinterpret_cast<const xl_heap_update*>(main_data);
        if ((update->flags & XLH_UPDATE_CONTAINS_NEW_TUPLE) == 0)
            return std::nullopt;
        record.action = REORDER_BUFFER_CHANGE_UPDATE;
        record.offsets_ = &update->new_offnum;
        if ((update->flags & XLH_UPDATE_CONTAINS_OLD) != 0) {
            BlockNumber old_block = InvalidBlockNumber;
            XLogRecGetBlockTag(reader, XLogRecHasBlockRef(reader, 1) ? 1 : 0, nullptr, nullptr,
                               &old_block);
            ItemPointerSet(&record.old_row.position, old_block, update->old_offnum);
            record.old_row.image =
                bytes_at(main_data, XLogRecGetDataLen(reader)).subspan(SizeOfHeapUpdate);
        }
    } else if (manager == RM_HEAP_ID && kind == XLOG_HEAP_DELETE) {
        const auto* deletion = reinterpret_cast<const xl_heap_delete*>(main_data);
        if ((deletion->flags & XLH_DELETE_CONTAINS_OLD) == 0)
            return std::nullopt;
        record.action = REORDER_BUFFER_CHANGE_DELETE;
        record.offsets_ = &deletion->offnum;
        record.old_row.image =
            bytes_at(main_data, XLogRecGetDataLen(reader)).subspan(SizeOfHeapDelete);
    } else if (manager == RM_HEAP2_ID && kind == XLOG_HEAP2_MULTI_INSERT) {
        const auto* insert = reinterpret_cast<const xl_heap_multi_insert*>(main_data);
        if ((insert->flags & XLH_INSERT_CONTAINS_NEW_TUPLE) == 0)
            return std::nullopt;
        record.is_multi_insert_ = true;
        record.row_count = insert->ntuples;
        record.ends_batch = (insert->flags & XLH_INSERT_LAST_IN_MULTI) != 0;
        if ((XLogRecGetInfo(reader) & XLOG_HEAP_INIT_PAGE) == 0)
            record.offsets_ = insert->offsets;
    } else {
        return std::nullopt;
    }

    XLogRecGetBlockTag(reader, 0, &record.file, nullptr, &record.block_);
    Size size = 0;
    const char* rows = XLogRecGetBlockData(reader, 0, &size);
    record.rest_ = bytes_at(rows, size);
    return record;
}

LoggedRow RowRecord::next_row()
{
    LoggedRow row{rest_, {}};
    if (is_multi_insert_) {
        const std::size_t size = SizeOfHeapHeader + load<uint16>(rest_.data());
        row.image = rest_.subspan(sizeof(uint16), size);
        rest_ =
            rest_.subspan(std::min<std::size_t>(SHORTALIGN(sizeof(uint16) + size), rest_.size()));
    }
    ItemPointerSet(&row.position, block_,
                   offsets_ != nullptr ? offsets_[next_index_] : FirstOffsetNumber + next_index_);
    ++next_index_;
    return row;
}

} // namespace tde::decode
