// WAL records that complete the old rows of tde_heap's UPDATEs and DELETEs.
//
// heap logs an old row's identity columns, with their TOAST values inlined, in the clear. We log
// the old envelope as it is. Before it go the numbers of those columns, which the catalog may no
// longer tell when the row is decoded, and copies of the values' sealed chunks. Each is a logical
// message addressed to no database, which every other reader of WAL ignores and
// pg_logical_emit_message cannot forge.
#pragma once

#include "tdeoutput/core/formats/old_row_message.hpp"
#include "tdeoutput/pg/server.hpp"

namespace tde::sealed {

void log_old_chunk(Oid value_id, int32 number, ConstBytes sealed);
void log_end_of_old_chunks();

// The columns of an old row that consumers get, counted from 1. None stands for the whole row.
struct KeyColumns {
    // From one of the server's sets of columns.
    static KeyColumns of(const Bitmapset* columns);
    // `logged` has at most INDEX_MAX_KEYS.
    static KeyColumns of(const OldKeyColumns& logged);

    [[nodiscard]] bool contains(int number) const
    {
        return std::ranges::binary_search(std::span(numbers).first(count), number);
    }
    auto operator<=>(const KeyColumns&) const = default;

    std::size_t count = 0;
    std::array<AttrNumber, INDEX_MAX_KEYS> numbers{};
};

// They hold for the current subtransaction's old rows until it logs others.
void log_key_columns(const KeyColumns& columns);

} // namespace tde::sealed
