// Which transactions the replication slots of the server and of its standbys may still decode.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::horizon {

// With its epoch, so that it can be stored and compared as a number.
using WideXid = std::uint64_t;
inline constexpr WideXid no_horizon = PG_UINT64_MAX;

WideXid next_xid();
// For an id that is not in the future.
WideXid widen(TransactionId xid);

// No slot that matters to the database decodes a transaction below this, even after a crash.
// 0 while a standby's horizon is unknown.
WideXid slot_horizon(Oid database);

// The same for many databases, from one look at the slots, in the current memory context.
class SlotHorizons {
public:
    SlotHorizons();
    [[nodiscard]] WideXid of(Oid database) const;

private:
    using Entry = std::pair<Oid, WideXid>;

    WideXid of_all_ = no_horizon;
    std::span<Entry> of_each_; // sorted
};

// The slots and standbys whose horizon is below `xid`, as a phrase. Null if there is none.
const char* name_slots_before(Oid database, WideXid xid);

} // namespace tde::horizon
