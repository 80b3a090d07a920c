// Makes the copy hold the row versions that a block of the table holds. That may be done at any
// time and any number of times, so the first copy and each catching up are the same work.
//
// Only what has committed is copied. The access method writes it, and the header then gets the ids
// of the transactions that made and deleted the original. So every snapshot, however old, sees in
// the copy what it would see in the table.
#pragma once

#include "tdeoutput/conversion/row_map.hpp"

extern "C" {
#include "nodes/execnodes.h"
}

namespace tde::conversion {

// The copy lacks history that no snapshot of this server needs. One on a standby may, and is then
// cancelled, as by a vacuum.
class LostHistory {
public:
    void note_forgotten(TransactionId xid);
    void note_copied_deletion(TransactionId deleter);
    // An index has left out the rows that were dead by then.
    void note_index_build(Relation copy);
    void tell_standbys(Relation table);

private:
    TransactionId forgotten_ = InvalidTransactionId; // the newest, if standbys have yet to hear
    TransactionId last_deleter_ = InvalidTransactionId;
};

// What lasts from one transaction to the next.
struct MirrorState {
    RowMap map;
    LostHistory history;
    BufferAccessStrategy reading = GetAccessStrategy(BAS_BULKREAD);
    BulkInsertState writing = GetBulkInsertState();
    BlockNumber copy_size = 0;
};

// For one transaction, which has locked both and taken a snapshot. After an error the copy is void.
class Mirror {
public:
    struct Result {
        bool has_changed = false;
        bool is_pending = false; // on a transaction, so the block needs another look
    };

    Mirror(Relation table, Relation copy, MirrorState& state);

    // No later block has rows, in the table or in the map.
    [[nodiscard]] BlockNumber end() const { return std::max(table_size_, state_->map.end()); }

    Result update(BlockNumber block);
    void finish();

private:
    struct Version {
        bool is_committed; // or there is no row, as far as the copy goes
        bool is_frozen;
        bool was_updated;
        TransactionId xmin;
        TransactionId deleter; // which has committed
    };
    struct Patch {
        ItemPointerData place;
        std::optional<TransactionId> xmin; // InvalidTransactionId hides the row from everyone
        std::optional<TransactionId> xmax;
    };

    std::span<const Version> read_versions(Buffer buffer, Result& result);
    void update_row(MappedRow& row, const Version& version, ItemPointerData position,
                    Result& result);
    HeapTuple read_row(ItemPointerData position, const Version& version);
    std::optional<ItemPointerData> insert(ItemPointerData position, const Version& version);
    void add_index_entries();
    void remove(ItemPointerData place, const Version& version);
    void apply_patches();

    Relation table_;
    Relation copy_;
    MirrorState* state_;
    BlockNumber table_size_;
    TransactionId horizon_;
    EState* executor_;
    ResultRelInfo* indexes_;
    TupleTableSlot* source_;
    TupleTableSlot* target_;
    Oid user_ = InvalidOid;
    int security_ = 0;
    int settings_level_ = 0;
    std::array<Version, MaxHeapTuplesPerPage> versions_{};
    std::array<Patch, std::size_t{3} * MaxHeapTuplesPerPage> patches_{};
    std::size_t patch_count_ = 0;
};

} // namespace tde::conversion
