// The writer's side of view tdeoutput.stats.
#pragma once

#include "tdeoutput/pg/shared_memory.hpp"

extern "C" {
#include "storage/spin.h"
}

namespace tde::decode {

// Only the process that holds the slot counts. A reset moves the baseline, so counting needs no
// lock.
struct SlotStats {
    enum Counter : std::uint8_t {
        rows_decrypted,
        bytes_decrypted,
        toast_values,
        wal_lookups,
        cache_hits,
        skipped_rows,
        counter_count,
    };

    void count(Counter counter, uint64 amount = 1)
    {
        std::atomic<uint64>& total = totals[counter];
        total.store(total.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    }

    struct Notes {
        NameData slot_name;
        XLogRecPtr confirmed_at_start;
        std::array<uint64, counter_count> baseline;
        TimestampTz reset_time;
        TimestampTz error_time;
        int error_sqlstate;
        std::array<char, 700> error;
    };

    std::array<std::atomic<uint64>, counter_count> totals;
    slock_t lock; // guards the notes
    Notes notes;
};

extern const pg::SharedArea stats_area;

// In the order of the server's slots.
std::span<SlotStats> all_slot_stats() noexcept;

// Starts from zero if the counters were another slot's.
SlotStats& claim_stats(const ReplicationSlot* slot);

void note_error(SlotStats& stats, int sqlstate, const char* message);
void reset_stats(SlotStats& stats);

} // namespace tde::decode
