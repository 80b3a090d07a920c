// An extension can call heap's routines on an encrypted table, which stores rows that we cannot
// read and logs changes that no slot can decode. No hook sees that, but heap counts every write for
// the statistics. We count those that came through us, and let no transaction commit with more.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::heap {

struct WriteCounts {
    int64 inserted;
    int64 updated;
    int64 deleted;

    bool operator==(const WriteCounts&) const = default;
};

// What heap counts for the table between these two calls is our own writing.
class OwnWrites {
public:
    void begin(Relation table);
    void end() const;

private:
    const PgStat_TableStatus* statistics_;
    const PgStat_TableXactStatus* level_;
    WriteCounts before_;
};

void refuse_direct_writes(XactEvent event);
void forget_writes_since(SubTransactionId aborted);
// The table may be about to lose its file or change its access method, so its writes so far are
// judged by what it is now.
void settle_writes(Oid table);

// Before this process first opens an encrypted table.
void start_counting_writes();

// Before all rows of the table go at once.
void count_truncation(Relation table);

} // namespace tde::heap
