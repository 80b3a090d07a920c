// TOAST values on their way from WAL to their row.
//
// The reorder buffer would split a row into columns to attach its values, which on ciphertext is a
// crash. It cannot tell which chunks are encrypted either. So all chunks travel through it as
// private messages, still encrypted, and are joined here. A message is a ChunkHeader and the bytes.
#pragma once

#include "tdeoutput/core/formats/chunks.hpp"
#include "tdeoutput/pg/compat.hpp"

namespace tde::decode {

// Random for each stream, so that pg_logical_emit_message cannot forge a chunk. The length makes a
// message weigh exactly as much as the chunk it stands for, so streamed blocks end where
// they would without us.
using MessagePrefix = std::array<char, 24>;

struct ValueMemory {
    using Datum = varlena;

    [[nodiscard]] void* allocate(Size size) const { return MemoryContextAlloc(context, size); }
    static void* resize(void* block, Size size) { return repalloc_huge(block, size); }
    void free_all() const { MemoryContextReset(context); }

    MemoryContext context;
};

using ToastValue = JoinedValues<ValueMemory>::Value;
static_assert(ToastValue::header_size == VARHDRSZ);

// The values that precede the next row, or the next batch of rows.
class PendingValues : private JoinedValues<ValueMemory> {
public:
    void add_chunk(const ReorderBuffer* buffer, XLogRecPtr lsn, ConstBytes message);
    using JoinedValues::clear;
    using JoinedValues::find;
    using JoinedValues::is_empty;

private:
    bool is_discarding_ = false;
};

} // namespace tde::decode
