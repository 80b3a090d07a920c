// For each row version of the table, where its copy is. It lives in two temporary files, which hold
// positions and transaction ids, and no value.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "storage/fd.h"
}

namespace tde::conversion {

struct MappedRow {
    enum class State : std::uint16_t {
        unknown,
        live,
        settled, // its deletion has been copied, or it needs no copy
    };

    TransactionId xmin; // tells it from a later row in the same place
    ItemPointerData copy;
    State state;
};

class RowMap {
public:
    RowMap();

    // By line pointer, and at least `count` of them. Valid until the next call.
    std::span<MappedRow> load(BlockNumber block, std::size_t count);
    // Keeps the changes to what was last loaded.
    void save();

    // No later block has been saved.
    [[nodiscard]] BlockNumber end() const { return end_; }

    void close();

private:
    struct Extent {
        off_t start;
        std::uint32_t count;
        std::uint32_t capacity;
    };

    File directory_; // an Extent for each block
    File rows_;
    off_t rows_size_ = 0;
    BlockNumber end_ = 0;

    BlockNumber block_ = 0;
    Extent extent_{};
    std::array<MappedRow, MaxHeapTuplesPerPage> loaded_{};
};

} // namespace tde::conversion
