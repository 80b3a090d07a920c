#include "tdeoutput/decode/capture/row_packs.hpp"

#include "tdeoutput/decode/flaws.hpp"
#include "tdeoutput/decode/settings.hpp"

namespace tde::decode {
namespace {

static_assert(PackedRow::alignment % MAXIMUM_ALIGNOF == 0);
static_assert(PackedRow::min_tuple_size == SizeofHeapTupleHeader);
static_assert(int{PackedRow::insert} == REORDER_BUFFER_CHANGE_INSERT &&
              int{PackedRow::update} == REORDER_BUFFER_CHANGE_UPDATE &&
              int{PackedRow::deletion} == REORDER_BUFFER_CHANGE_DELETE);

// Null once it has been rolled back. The server exports no look-up, but remembers its last one.
ReorderBufferTXN* find_transaction(ReorderBuffer* reorder, TransactionId xid)
{
    if (reorder->by_txn_last_xid != xid)
        ReorderBufferXidHasCatalogChanges(reorder, xid);
    Assert(reorder->by_txn_last_xid == xid);
    return reorder->by_txn_last_txn;
}

bool belongs_to(const ReorderBufferTXN* transaction, const ReorderBufferTXN* top)
{
    return transaction != nullptr && (transaction == top || transaction->toptxn == top);
}

pg::QueuedTuple* hold_tuple(pg::QueuedTuple& holder, const std::uint8_t* start, std::size_t size)
{
    if (size == 0)
        return nullptr;
    HeapTuple tuple = pg::tuple_of(&holder);
    tuple->t_len = size;
    ItemPointerSetInvalid(&tuple->t_self);
    tuple->t_data = reinterpret_cast<HeapTupleHeader>(const_cast<std::uint8_t*>(start));
    return &holder;
}

} // namespace

// Where streamed blocks end depends on the size of the changes, which must therefore stay as it is.
bool PackWriter::accepts(const XLogRecordBuffer& buffer, const RowRecord& record) const
{
    return settings::pack_spills && !context_->streaming &&
           record.action != REORDER_BUFFER_CHANGE_INTERNAL_SPEC_INSERT &&
           record.unread_size() + record.old_row().image.size() <= largest_record &&
           buffer.origptr != message_end_ &&
           (takes_savepoints_ || !rbtxn_is_known_subxact(find_transaction(
                                     context_->reorder, XLogRecGetXid(buffer.record))));
}

std::uint8_t* PackWriter::add(const PackedRow& row)
{
    const ReorderBufferTXN* transaction = find_transaction(context_->reorder, row.xid);
    const TransactionId top_xid =
        rbtxn_is_known_subxact(transaction) ? transaction->toplevel_xid : row.xid;
    const std::size_t size = row.size();
    if (top_xid != top_xid_ || size_ + size > full_size)
        finish();
    top_xid_ = top_xid;
    std::uint8_t* place = &content_[std::exchange(size_, size_ + size)];
    store(place, row);
    return place;
}

void PackWriter::queue()
{
    ReorderBuffer* reorder = context_->reorder;
    const std::size_t size = std::exchange(size_, 0);
    // The first context keeps what is freed, which spares page faults, but rounds sizes up.
    MemoryContext memory =
        size > full_size * 7 / 8 && size <= full_size ? reorder->context : reorder->tup_context;
    ReorderBufferChange* change = pg::allocate_change(reorder);
    change->action = REORDER_BUFFER_CHANGE_MESSAGE;
    change->data.msg.prefix = MemoryContextStrdup(reorder->context, prefix_);
    change->data.msg.message =
        static_cast<char*>(memcpy(MemoryContextAlloc(memory, size), content_.data(), size));
    change->data.msg.message_size = size;
    ReorderBufferQueueChange(reorder, top_xid_, load<PackedRow>(content_.data()).lsn, change,
                             false);
}

TransactionId PackWriter::top_of_undone_savepoints(XLogReaderState* record) const
{
    const uint8 info = XLogRecGetInfo(record);
    if (!takes_savepoints_ || (info & XLOG_XACT_OPMASK) != XLOG_XACT_ABORT ||
        !TransactionIdIsValid(XLogRecGetXid(record)))
        return InvalidTransactionId;
    const auto top_of = [&](TransactionId xid) {
        const ReorderBufferTXN* transaction = find_transaction(context_->reorder, xid);
        return transaction != nullptr ? transaction->toplevel_xid : InvalidTransactionId;
    };
    // A savepoint that has written only through inner ones is unknown.
    xl_xact_parsed_abort abort;
    ParseAbortRecord(info, reinterpret_cast<xl_xact_abort*>(XLogRecGetData(record)), &abort);
    for (const TransactionId inner : std::span(abort.subxacts, abort.nsubxacts))
        if (const TransactionId top = top_of(inner))
            return top;
    return top_of(XLogRecGetXid(record));
}

// Undone rows are the transaction's last, so a pack that starts with one has no other.
void PackWriter::drop_undone(TransactionId top_xid)
{
    constexpr int max_passed = 100; // such as snapshots, of which there may be any number
    ReorderBuffer* reorder = context_->reorder;
    ReorderBufferTXN* top = find_transaction(reorder, top_xid);
    if (top == nullptr) // it was rolled back along with them
        return;
    int passed = 0;
    for (dlist_node* node = top->changes.head.prev;
         node != &top->changes.head && passed++ < max_passed;) {
        auto* change = dlist_container(ReorderBufferChange, node, node);
        node = node->prev;
        if (change->action != REORDER_BUFFER_CHANGE_MESSAGE ||
            strcmp(change->data.msg.prefix, prefix_) != 0)
            continue;
        const auto* first = reinterpret_cast<const PackedRow*>(change->data.msg.message);
        if (belongs_to(find_transaction(reorder, first->xid), top))
            return;
        dlist_delete(&change->node);
        --top->nentries;
        --top->nentries_mem;
        pg::free_change(reorder, change, /*upd_mem=*/true);
        passed = 0;
    }
}

ReorderBufferChange* PackReader::next()
{
    while (!rest_.empty()) {
        PackedRow row;
        if (const Flaw flaw = row.read(rest_)) [[unlikely]]
            raise_flaw(flaw, "spilled pack of rows", lsn_);
        change_.data.tp.oldtuple =
            hold_tuple(old_row_, rest_.data() + PackedRow::old_tuple_at(), row.old_size);
        change_.data.tp.newtuple =
            hold_tuple(new_row_, rest_.data() + row.new_tuple_at(), row.new_size);
        rest_ = rest_.subspan(row.size());
        change_.txn = find_transaction(reorder_, row.xid);
        if (!belongs_to(change_.txn, top_))
            continue;
        change_.lsn = row.lsn;
        change_.action = static_cast<ReorderBufferChangeType>(row.action);
        change_.origin_id = row.origin;
        change_.data.tp.clear_toast_afterwards = row.ends_batch != 0;
        pg::locator_of(&change_) = std::bit_cast<pg::Locator>(row.file);
        return &change_;
    }
    return nullptr;
}

} // namespace tde::decode
