// One change on its way to the plugin.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

struct RowChange {
    Stream& stream;
    Relation relation;
    Table& table;
    ReorderBufferChange* queued; // never modified: the reorder buffer accounts for it by size
    // These start as the queued tuples, or null, and are replaced by decrypted copies.
    HeapTuple old_row;
    HeapTuple new_row;
};

// True if the tuple is a well-formed row of the table.
bool fits_table(HeapTuple tuple, const Table& table);
// The same, with the reason in the stream's `failure`.
bool check_fit(const RowChange& change, HeapTuple tuple);

// Sets the value's header from its pointer. False if the two disagree about the size.
bool finish_value(ToastValue& value, const varatt_external& pointer);

// Makes the rows what the plugin would get from a heap table.
bool open_change(RowChange& change);

} // namespace tde::decode
