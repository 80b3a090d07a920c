// What the launcher knows of each database, and which is due next.
#pragma once

#include "tdeoutput/jobs/job.hpp"

extern "C" {
#include "lib/pairingheap.h"
}

namespace tde::jobs {

inline constexpr TimestampTz never = DT_NOEND;

struct Database {
    Oid oid;
    TimestampTz due; // only Schedule changes it
    pairingheap_node place{};
    bool is_listed = false;
    Occasion occasion = Occasion::work; // of the next visit
    bool is_in_long_work = false;
    TimestampTz last_visit = 0;
    TimestampTz rests_until = 0;
    horizon::WideXid awaited_horizon = horizon::no_horizon;
    TimestampTz failing_since = 0;
    uint32 error_hash = 0;
};

class Schedule {
public:
    Schedule();

    Database* find(Oid oid);
    Database& find_or_add(Oid oid, TimestampTz due_if_new);
    void remove(Database& database);

    void set_due(Database& database, TimestampTz due);
    // Null if there is no database.
    Database* most_overdue();

    // `use` may remove the database that it is given.
    template <typename Use>
    void for_each(const Use& use)
    {
        HASH_SEQ_STATUS scan;
        hash_seq_init(&scan, by_oid_);
        while (auto* database = static_cast<Database*>(hash_seq_search(&scan)))
            use(*database);
    }

private:
    HTAB* by_oid_;
    pairingheap* by_due_;
};

} // namespace tde::jobs
