// TOAST values on their way from WAL to their row.
//
// The reorder buffer would split a row into columns to attach its values, which on ciphertext is a
// crash. It cannot tell which chunks are encrypted either. So all chunks travel through it as
// private messages, still encrypted, and are joined here.
#pragma once

#include "tdeoutput/pg/compat.hpp"

namespace tde::decode {

// The start of a private message; the chunk's bytes follow.
struct ChunkHeader {
    enum Kind : uint32 {
        of_new_row,
        of_old_row, // tde_heap logs these, because its old images keep their pointers
        withdraw_all,
    };

    Kind kind;
    Oid tablespace;
    Oid file_number;
    Oid value_id;
    int32 number;
};

// Random for each stream, so that pg_logical_emit_message cannot forge a chunk. The length makes a
// message weigh exactly as much as the chunk it stands for, so spills and streamed blocks fall
// where they would without us.
using MessagePrefix = std::array<char, 24>;

struct ToastValue {
    ChunkHeader last_chunk;
    XLogRecPtr lsn;
    varlena* datum; // its header is not set
    Size size;      // of the chunks so far
    Size capacity;
    bool is_open; // decrypted already

    [[nodiscard]] Bytes stored() const { return bytes_at(VARDATA(datum), size); }
};

// The values that precede the next row, or the next batch of rows.
class PendingValues {
public:
    void add_chunk(const ReorderBuffer* buffer, XLogRecPtr lsn, ConstBytes message);
    ToastValue* find(ChunkHeader::Kind kind, Oid value_id);
    [[nodiscard]] bool is_empty() const { return count_ == 0; }
    void clear();

private:
    ToastValue& start_value(const ChunkHeader& chunk, XLogRecPtr lsn, Size capacity);

    MemoryContext memory_ = nullptr;
    ToastValue* values_ = nullptr;
    int count_ = 0;
    int capacity_ = 0;
    int next_guess_ = 0;  // rows ask for their values in about the order of arrival
    Size usual_size_ = 0; // of a row's first value, to spare it the growing
    bool is_discarding_ = false;
};

} // namespace tde::decode
