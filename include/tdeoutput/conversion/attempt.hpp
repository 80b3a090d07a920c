// One try at converting a table, in many short transactions:
//
// 1. Make an empty copy, and begin to follow WAL.
// 2. Mirror every block, at the configured rate.
// 3. Build the indexes.
// 4. Mirror the blocks that have changed, in rounds, until a round is short.
// 5. Lock the table, do a last round, and swap. If the lock or the round takes long, go back to 4.
//
// Between transactions the table is not locked, so DDL never waits for long. Each checks under its
// lock that the definition and the request are what they were, and else gives the attempt up.
#pragma once

#include "tdeoutput/conversion/changed_blocks.hpp"
#include "tdeoutput/conversion/mirror.hpp"
#include "tdeoutput/conversion/queue.hpp"

namespace tde::conversion {

// In kB a second.
inline int conversion_rate = 16 << 10;

// Outside a transaction. Heeds a reload, and ends the process if it keeps the database from being
// dropped or copied.
void look_around();

class Attempt {
public:
    // It lives in the current memory context.
    explicit Attempt(const Request& request) : request_(request), memory_(CurrentMemoryContext) {}

    // False if it was given up. Then, as after an error, the caller drops the copy.
    bool run();
    void close();

private:
    // A pass over all blocks, or over those that have changed.
    struct Round {
        bool is_full;
        BlockNumber next = 0;
        BlockNumber end = InvalidBlockNumber;
        int64 visited = 0;
        int64 changed = 0;
        bool has_pending = false;

        [[nodiscard]] bool is_over() const { return next >= end; }
    };

    void begin();
    template <typename Use>
    void use_if_unchanged(const Use& use);
    template <typename Use>
    void step(const Use& use);
    template <typename Test>
    void advance(Round& round, Relation table, Relation copy, const Test& may_go_on);
    Round start_round();

    void copy_rows();
    void build_indexes();
    Round catch_up();
    void catch_up_and_swap();
    bool lock_for_swap(TimestampTz patience);
    void try_swap(TimestampTz patience, TimestampTz allowance);
    void note_blockers();
    bool has_blockers();

    Request request_;
    MemoryContext memory_;
    Oid copy_ = InvalidOid;
    std::string_view definition_;
    bool is_logged_ = false;
    ChangedBlocks* changes_ = nullptr;
    MirrorState* mirror_ = nullptr;
    bool has_missed_changes_ = false;
    // Some of the transactions that kept us from the lock.
    std::array<VirtualTransactionId, 64> blockers_{};
    std::size_t blocker_count_ = 0;
    bool is_given_up_ = false;
    bool is_swapped_ = false;
};

} // namespace tde::conversion
