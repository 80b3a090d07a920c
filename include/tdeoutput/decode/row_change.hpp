// One change on its way to the plugin, and what a row format has to do for it.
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

// Each function returns false with the reason in `stream.failure`. Memory is the current context's.
struct RowFormat {
    // Decrypts both rows, and checks them so that the server's routines can read them.
    bool (*open_rows)(RowChange& change);
    // Decrypts in place, leaving the value as a heap table would store it.
    bool (*open_value)(RowChange& change, int column, const varatt_external& pointer,
                       ToastValue& value);
};

extern const RowFormat pg_tde_format;
extern const RowFormat tde_heap_format;

// True if the tuple is a well-formed row of the table.
bool fits_table(HeapTuple tuple, const Table& table);
// The same, with the reason in the stream's `failure`.
bool check_fit(const RowChange& change, HeapTuple tuple);

// Sets the value's header from its pointer. False if the two disagree about the size.
bool finish_value(ToastValue& value, const varatt_external& pointer);

// Makes the rows what the plugin would get from a heap table.
bool open_change(RowChange& change);

} // namespace tde::decode
