// What the server's processes share: principal keys from key services, each slot's counters, and
// word of the background work.
#pragma once

#include "tdeoutput/core/providers/shared_keys.hpp"
#include "tdeoutput/horizon/standbys.hpp"

extern "C" {
#include "storage/latch.h"
#include "storage/spin.h"
}

namespace tde::pg {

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

struct WorkBoard {
    // Goes up when some table has another key for its writes.
    std::atomic<std::uint64_t> write_key_epoch;

    slock_t lock; // guards the rest
    Latch* launcher;
    // Databases that ask for a worker. A count beyond the array's size stands for all.
    std::size_t request_count;
    std::array<Oid, 64> requests;
    bool lacks_worker_slot;
};

struct Trouble {
    std::uint64_t key_id; // of the re-keying
    Oid database;
    TimestampTz time;
    std::array<char, 500> message;
};

// What only the background workers write. The server's spare memory has no room for it.
struct PreloadedMemory {
    Roster roster;
    std::array<Trouble, 128> troubles; // under the work board's lock
};

// While preloading only.
void request_shared_memory();
// Without the preload this takes some of the server's spare memory, and so has room for fewer
// slots.
void attach_shared_memory(bool is_preloaded);

SharedKeys& shared_keys() noexcept;
WorkBoard& work_board() noexcept;
// Null without the preload.
PreloadedMemory* preloaded_memory() noexcept;
// In the order of the server's slots.
std::span<SlotStats> all_slot_stats() noexcept;

} // namespace tde::pg
