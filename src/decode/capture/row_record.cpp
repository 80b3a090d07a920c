#include "tdeoutput/decode/capture/row_record.hpp"

#include "tdeoutput/decode/flaws.hpp"

namespace tde::decode {
namespace {

using namespace heap_record;

static_assert(RowImage::fixed_size == SizeOfHeapHeader);
static_assert(std::is_same_v<decltype(Row::offset), OffsetNumber> && FirstOffsetNumber == 1);

static_assert(Insert::size == SizeOfHeapInsert);
static_assert(Insert::offset_at == offsetof(xl_heap_insert, offnum));
static_assert(Insert::flags_at == offsetof(xl_heap_insert, flags));
static_assert(Insert::ends_batch == XLH_INSERT_LAST_IN_MULTI);
static_assert(Insert::is_speculative == XLH_INSERT_IS_SPECULATIVE);
static_assert(Insert::has_new_row == XLH_INSERT_CONTAINS_NEW_TUPLE);
static_assert(Insert::is_toast_chunk == XLH_INSERT_ON_TOAST_RELATION);

static_assert(MultiInsert::size == SizeOfHeapMultiInsert);
static_assert(MultiInsert::flags_at == offsetof(xl_heap_multi_insert, flags));
static_assert(MultiInsert::count_at == offsetof(xl_heap_multi_insert, ntuples));
static_assert(MultiInsert::row_alignment == ALIGNOF_SHORT);
static_assert(MultiInsert::image_at == offsetof(xl_multi_insert_tuple, t_infomask2));
static_assert(MultiInsert::image_at + RowImage::fixed_size == SizeOfMultiInsertTuple);

static_assert(Update::size == SizeOfHeapUpdate);
static_assert(Update::old_offset_at == offsetof(xl_heap_update, old_offnum));
static_assert(Update::flags_at == offsetof(xl_heap_update, flags));
static_assert(Update::new_offset_at == offsetof(xl_heap_update, new_offnum));
static_assert(Update::has_old_row == XLH_UPDATE_CONTAINS_OLD);
static_assert(Update::has_new_row == XLH_UPDATE_CONTAINS_NEW_TUPLE);

static_assert(Delete::size == SizeOfHeapDelete);
static_assert(Delete::offset_at == offsetof(xl_heap_delete, offnum));
static_assert(Delete::flags_at == offsetof(xl_heap_delete, flags));
static_assert(Delete::has_old_row == XLH_DELETE_CONTAINS_OLD);
static_assert(Delete::withdraws_upsert == XLH_DELETE_IS_SUPER);

// A record's flags are one byte, and its counts two.
static_assert(sizeof(xl_heap_insert::flags) == 1 && sizeof(xl_heap_multi_insert::flags) == 1 &&
              sizeof(xl_heap_update::flags) == 1 && sizeof(xl_heap_delete::flags) == 1);
static_assert(sizeof(xl_heap_multi_insert::ntuples) == 2 &&
              sizeof(xl_multi_insert_tuple::datalen) == 2);

static_assert(RowImage::omitted_size + ToastRow::value_id_at == MAXALIGN(SizeofHeapTupleHeader));
static_assert(ToastRow::number_at == ToastRow::value_id_at + sizeof(Oid));
static_assert(ToastRow::content_at == ToastRow::number_at + sizeof(int32) + VARHDRSZ);

std::optional<Kind> kind_of(const XLogReaderState* reader)
{
    const uint8 info = XLogRecGetInfo(reader);
    const uint8 operation = info & XLOG_HEAP_OPMASK;
    if (XLogRecGetRmid(reader) == RM_HEAP_ID) {
        if (operation == XLOG_HEAP_INSERT)
            return Kind::insert;
        if (operation == XLOG_HEAP_UPDATE || operation == XLOG_HEAP_HOT_UPDATE)
            return Kind::update;
        if (operation == XLOG_HEAP_DELETE)
            return Kind::deletion;
    } else if (XLogRecGetRmid(reader) == RM_HEAP2_ID && operation == XLOG_HEAP2_MULTI_INSERT) {
        return (info & XLOG_HEAP_INIT_PAGE) != 0 ? Kind::multi_insert_on_new_page
                                                 : Kind::multi_insert;
    }
    return std::nullopt;
}

} // namespace

RowRecord::RowRecord(XLogReaderState* reader)
{
    const std::optional<Kind> kind = kind_of(reader);
    if (!kind)
        return;
    XLogRecGetBlockTag(reader, 0, &file, nullptr, &block_);
    Size size = 0;
    const char* block_data = XLogRecGetBlockData(reader, 0, &size);
    check_record(read(*kind, bytes_at(XLogRecGetData(reader), XLogRecGetDataLen(reader)),
                      bytes_at(block_data, size)),
                 reader);

    if (kind == Kind::update)
        action = REORDER_BUFFER_CHANGE_UPDATE;
    else if (kind == Kind::deletion)
        action = REORDER_BUFFER_CHANGE_DELETE;
    else if (is_speculative)
        action = REORDER_BUFFER_CHANGE_INTERNAL_SPEC_INSERT;

    old_block_ = block_;
    if (kind == Kind::update && !old.image.empty() && XLogRecHasBlockRef(reader, 1))
        XLogRecGetBlockTag(reader, 1, nullptr, nullptr, &old_block_);
}

} // namespace tde::decode
