// Background work. A job runs in a database, where a worker visits it for about a second. A chore
// runs in the launcher, which is in none. Either finds its work on disk, so it goes on after a
// restart or a failover.
#pragma once

#include "tdeoutput/horizon/slots.hpp"

namespace tde::jobs {

// In rising order of how soon the next visit comes.
enum class Pace : std::uint8_t {
    absent,   // the database cannot have such work
    finished, // for now
    stuck,    // all that is left has failed, so the visits grow rarer
    waiting,  // for a lock or a transaction
    working,
};

struct Progress {
    Pace pace = Pace::absent;
    // The next visit comes as soon as the database's slots have reached this.
    horizon::WideXid awaited_horizon = horizon::no_horizon;
};

enum class Occasion : std::uint8_t {
    start, // once after the server's start or promotion, on standbys too, in a visit of its own
    work,  // on a primary, on request and whenever the last progress calls for it
};

struct Job {
    const char* activity; // for pg_stat_activity
    Occasion occasion;
    // Runs transactions of its own, and begins no more after the deadline, which all jobs share. An
    // error ends the visit, and is logged unless it is a repeat.
    Progress (*step)(TimestampTz deadline);
};

struct ChoreProgress {
    // The next step comes then. If this is past, it comes whenever the launcher is awake.
    TimestampTz resume_at = 0;
    // 0 unless the chore waits for slots. Otherwise a number that changes when they move.
    std::uint64_t slot_digest = 0;
};

struct Chore {
    // Outside any transaction. It must be brief, and raise no error.
    ChoreProgress (*step)(TimestampTz now);
    // For tde_heap.wait_for_erasure(), in any session. Null if the chore erases nothing.
    bool (*has_yet_to_erase)(Oid database) = nullptr;
};

// While the library is loaded. They run in this order.
void add(const Job& job);
void add(const Chore& chore);

std::span<const Job* const> all_jobs() noexcept;
std::span<const Chore* const> all_chores() noexcept;

} // namespace tde::jobs
