#include "tdeoutput/decode/capture/row_packs.hpp"

#include "tdeoutput/decode/settings.hpp"

namespace tde::decode {
namespace {

// The server restores 4,096 changes at a time whatever their size, so packs must stay small.
constexpr std::size_t full_pack_size = 3072;
constexpr std::size_t largest_packed_change = 1024;

// A pack is an UPDATE whose new tuple has this xmin. That of a queued row is always zero.
constexpr TransactionId pack_mark = FrozenTransactionId;
constexpr std::size_t pack_header_size = MAXALIGN(SizeofHeapTupleHeader);

// The tuples follow it, each one aligned.
struct PackedChange {
    XLogRecPtr lsn;
    uint32 old_size;
    uint32 new_size;
    ReorderBufferChangeType action;
    bool clear_toast_afterwards;
};
static_assert(sizeof(PackedChange) % MAXIMUM_ALIGNOF == 0);

ReorderBufferChange* change_at(dlist_node* node)
{
    return dlist_container(ReorderBufferChange, node, node);
}

uint32 size_of(pg::QueuedTuple* queued)
{
    return queued != nullptr ? pg::tuple_of(queued)->t_len : 0;
}

// Zero for a change that must stay on its own. The server tolerates an unknown file only in a
// change without tuples, such as a catalog's.
std::size_t packed_size(ReorderBufferChange* change)
{
    if ((change->action != REORDER_BUFFER_CHANGE_INSERT &&
         change->action != REORDER_BUFFER_CHANGE_UPDATE &&
         change->action != REORDER_BUFFER_CHANGE_DELETE) ||
        is_pack(change))
        return 0;
    const std::size_t tuples =
        MAXALIGN(size_of(change->data.tp.oldtuple)) + MAXALIGN(size_of(change->data.tp.newtuple));
    const std::size_t size = sizeof(PackedChange) + tuples;
    return tuples > 0 && size <= largest_packed_change ? size : 0;
}

bool have_same_source(ReorderBufferChange* a, ReorderBufferChange* b)
{
    return a->origin_id == b->origin_id &&
           pg::file_id(pg::locator_of(a)) == pg::file_id(pg::locator_of(b));
}

// The changes of subtransactions are merged by LSN, and might belong within a pack. Where streamed
// blocks end depends on the size of the changes, which must therefore stay as it is.
bool may_pack(const Stream& stream, ReorderBufferTXN* transaction)
{
    return rbtxn_is_serialized(transaction) && !rbtxn_is_known_subxact(transaction) &&
           dlist_is_empty(&transaction->subtxns) && !stream.context->streaming &&
           settings::pack_spills;
}

std::uint8_t* append_tuple(std::uint8_t* to, pg::QueuedTuple* queued)
{
    if (queued != nullptr)
        memcpy(to, pg::tuple_of(queued)->t_data, size_of(queued));
    return to + MAXALIGN(size_of(queued));
}

// Packs outlive the rows around them, and would keep the blocks of the server's context from being
// freed.
pg::QueuedTuple* allocate_pack(Stream& stream, std::size_t content_size)
{
    constexpr std::size_t block_size = 262144;
    if (stream.pack_memory == nullptr)
        stream.pack_memory = GenerationContextCreate(stream.context->reorder->context,
                                                     "tdeoutput packs", 0, block_size, block_size);
    const std::size_t size = pack_header_size + content_size;
    auto* pack = static_cast<pg::QueuedTuple*>(
        MemoryContextAllocZero(stream.pack_memory, sizeof(pg::QueuedTuple) + size));
    HeapTuple tuple = pg::tuple_of(pack);
    tuple->t_len = size;
    tuple->t_data = reinterpret_cast<HeapTupleHeader>(pack + 1);
    tuple->t_data->t_choice.t_heap.t_xmin = pack_mark;
    return pack;
}

Bytes content_of(pg::QueuedTuple* pack)
{
    return bytes_at(pg::tuple_of(pack)->t_data, size_of(pack)).subspan(pack_header_size);
}

// Replaces the transaction's changes from `start` on, which take `size` bytes.
void pack_from(Stream& stream, ReorderBufferTXN* transaction, dlist_node* start, std::size_t size)
{
    ReorderBufferChange* first = change_at(start);
    ReorderBuffer* reorder = stream.context->reorder;
    const XLogRecPtr lsn = first->lsn;
    ReorderBufferChange* pack = pg::allocate_change(reorder);
    pack->action = REORDER_BUFFER_CHANGE_UPDATE;
    pack->origin_id = first->origin_id;
    pg::locator_of(pack) = pg::locator_of(first);
    pack->data.tp.newtuple = allocate_pack(stream, size);

    std::uint8_t* to = content_of(pack->data.tp.newtuple).data();
    for (dlist_node* node = start; node != &transaction->changes.head;) {
        ReorderBufferChange* change = change_at(std::exchange(node, node->next));
        auto& rows = change->data.tp;
        // By field, so that no stray padding reaches a spill file.
        auto* packed = reinterpret_cast<PackedChange*>(to);
        packed->lsn = change->lsn;
        packed->old_size = size_of(rows.oldtuple);
        packed->new_size = size_of(rows.newtuple);
        packed->action = change->action;
        packed->clear_toast_afterwards = rows.clear_toast_afterwards;
        to = append_tuple(append_tuple(to + sizeof *packed, rows.oldtuple), rows.newtuple);

        dlist_delete(&change->node);
        --transaction->nentries;
        --transaction->nentries_mem;
        pg::free_change(reorder, change, /*upd_mem=*/true);
    }
    ReorderBufferQueueChange(reorder, transaction->xid, lsn, pack, false);
}

} // namespace

void pack_latest_rows(Stream& stream, TransactionId xid)
{
    const ReorderBuffer* reorder = stream.context->reorder;
    ReorderBufferTXN* transaction = reorder->by_txn_last_txn;
    if (reorder->by_txn_last_xid != xid || transaction == nullptr || !may_pack(stream, transaction))
        return;

    dlist_node* end = &transaction->changes.head;
    std::size_t size = 0;
    for (dlist_node* node = end->prev; node != end; node = node->prev) {
        const std::size_t more = packed_size(change_at(node));
        if (more == 0 || !have_same_source(change_at(node), change_at(end->prev)))
            return;
        size += more;
        if (size >= full_pack_size) {
            pack_from(stream, transaction, node, size);
            return;
        }
    }
}

bool is_pack(const ReorderBufferChange* change)
{
    return change->action == REORDER_BUFFER_CHANGE_UPDATE && change->data.tp.newtuple != nullptr &&
           pg::tuple_of(change->data.tp.newtuple)->t_data->t_choice.t_heap.t_xmin == pack_mark;
}

PackReader::PackReader(const ReorderBufferChange* pack)
    : change_(*pack), rest_(content_of(pack->data.tp.newtuple))
{
}

pg::QueuedTuple* PackReader::take_tuple(pg::QueuedTuple& holder, uint32 size)
{
    if (size == 0)
        return nullptr;
    HeapTuple tuple = pg::tuple_of(&holder);
    tuple->t_len = size;
    ItemPointerSetInvalid(&tuple->t_self);
    tuple->t_data = reinterpret_cast<HeapTupleHeader>(rest_.data());
    rest_ = rest_.subspan(MAXALIGN(size));
    return &holder;
}

ReorderBufferChange* PackReader::next()
{
    if (rest_.empty())
        return nullptr;
    const auto packed = load<PackedChange>(rest_.data());
    rest_ = rest_.subspan(sizeof packed);
    change_.lsn = packed.lsn;
    change_.action = packed.action;
    change_.data.tp.clear_toast_afterwards = packed.clear_toast_afterwards;
    change_.data.tp.oldtuple = take_tuple(old_row_, packed.old_size);
    change_.data.tp.newtuple = take_tuple(new_row_, packed.new_size);
    return &change_;
}

} // namespace tde::decode
