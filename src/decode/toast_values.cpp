#include "tdeoutput/decode/toast_values.hpp"

namespace tde::decode {
namespace {

// Kept from row to row, because fresh memory costs a page fault for every 4 kB.
constexpr Size kept_memory = Size{2} << 20;

// The rows of a table rewrite reach no callback, so nothing would ever clear their values.
bool belongs_to_rewrite(const ChunkHeader& chunk)
{
    const Oid relation = pg::relation_of_file({chunk.tablespace, MyDatabaseId, chunk.file_number});
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
    if (tuple == nullptr)
        return false;
    const bool is_rewrite =
        OidIsValid(reinterpret_cast<Form_pg_class>(GETSTRUCT(tuple))->relrewrite);
    ReleaseSysCache(tuple);
    return is_rewrite;
}

} // namespace

ToastValue& PendingValues::start_value(const ChunkHeader& chunk, XLogRecPtr lsn, Size capacity)
{
    if (values_ == nullptr) {
        capacity_ = 16;
        values_ =
            static_cast<ToastValue*>(MemoryContextAlloc(memory_, capacity_ * sizeof *values_));
    } else if (count_ == capacity_) {
        capacity_ *= 2;
        values_ = static_cast<ToastValue*>(repalloc(values_, capacity_ * sizeof *values_));
    }
    auto* datum = static_cast<varlena*>(MemoryContextAlloc(memory_, VARHDRSZ + capacity));
    values_[count_] = {chunk, lsn, datum, 0, capacity, false};
    return values_[count_++];
}

void PendingValues::add_chunk(const ReorderBuffer* buffer, XLogRecPtr lsn, ConstBytes message)
{
    const auto chunk = load<ChunkHeader>(message.data());
    const ConstBytes content = message.subspan(sizeof chunk);
    if (chunk.kind == ChunkHeader::withdraw_all) {
        clear();
        return;
    }
    if (chunk.number == 0)
        is_discarding_ = chunk.kind == ChunkHeader::of_new_row && !buffer->output_rewrites &&
                         belongs_to_rewrite(chunk);
    if (is_discarding_)
        return;
    if (memory_ == nullptr)
        memory_ = GenerationContextCreate(
            static_cast<LogicalDecodingContext*>(buffer->private_data)->context,
            "tdeoutput TOAST values", kept_memory, kept_memory, 4 * kept_memory);

    if (chunk.number != 0 &&
        (count_ == 0 || values_[count_ - 1].last_chunk.value_id != chunk.value_id ||
         values_[count_ - 1].last_chunk.number != chunk.number - 1))
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("chunk %d of TOAST value %u at %X/%X is out of order", chunk.number,
                       chunk.value_id, LSN_FORMAT_ARGS(lsn)));
    ToastValue& value =
        chunk.number == 0
            ? start_value(chunk, lsn, std::max(2 * content.size(), count_ == 0 ? usual_size_ : 0))
            : values_[count_ - 1];
    if (value.size + content.size() > value.capacity) {
        value.capacity = 2 * (value.size + content.size());
        value.datum = static_cast<varlena*>(repalloc_huge(value.datum, VARHDRSZ + value.capacity));
    }
    memcpy(VARDATA(value.datum) + value.size, content.data(), content.size());
    value.size += content.size();
    value.last_chunk = chunk;
}

ToastValue* PendingValues::find(ChunkHeader::Kind kind, Oid value_id)
{
    // Alternates around the guess, since one row's values are not logged in column order.
    for (int step = 0; step < count_; ++step) {
        const int distance = step % 2 == 0 ? step / 2 : count_ - (step + 1) / 2;
        const int index = (next_guess_ + distance) % count_;
        if (values_[index].last_chunk.value_id == value_id &&
            values_[index].last_chunk.kind == kind) {
            next_guess_ = index + 1;
            return &values_[index];
        }
    }
    return nullptr;
}

void PendingValues::clear()
{
    if (values_ == nullptr)
        return;
    usual_size_ = count_ > 0 ? std::min(values_[0].capacity, kept_memory / 2) : 0;
    MemoryContextReset(memory_);
    values_ = nullptr;
    count_ = 0;
    next_guess_ = 0;
}

} // namespace tde::decode
