// TOAST for tde_heap. Values are compressed and moved out exactly when heap would do so, because
// consumers see the difference. Each chunk is then sealed, bound to its value and its number.
#pragma once

#include "tdeoutput/heap/common.hpp"

namespace tde::heap {

// The row as it must be stored: `row` itself, or a new tuple. `old_row` may be null. Unlike heap's
// toaster this deletes nothing, because the write may yet fail.
HeapTuple toast_row(Relation table, HeapTuple row, HeapTuple old_row, int options);

enum class RowFate : std::uint8_t {
    deleted,
    never_stored, // this transaction wrote the values for a row that did not come to be
};

// Deletes the values of `row` that `kept`, which may be null, does not share.
void delete_values(Relation table, HeapTuple row, HeapTuple kept, RowFate fate);

// Stores a value that is not a pointer, and returns its pointer. A rewrite passes the value's old
// pointer, or null.
Datum store_value(Relation table, const varlena* value, const varlena* old_pointer, int options);

// Copies the value's sealed chunks to WAL, for an old row image.
void log_value(const varatt_external& pointer);

struct SealedChunk {
    Envelope::ChunkContext context;
    Bytes envelope;
};

// Nothing if the row of the TOAST table is damaged.
std::optional<SealedChunk> chunk_in(Relation toast, HeapTuple tuple);

} // namespace tde::heap
