#include "tdeoutput/horizon/own_horizon.hpp"

#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "common/hashfn.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"
}

namespace tde::horizon {
namespace {

// What is reported upstream also holds back VACUUM there.
constexpr TimestampTz longest_proxy = 5 * USECS_PER_MINUTE;
constexpr WideXid longest_reach = 10'000'000; // far from what VACUUM takes for wraparound

void set_own_xmin(TransactionId xmin)
{
    if (MyProc->xmin == xmin)
        return;
    LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
    MyProc->xmin = xmin;
    if (!OidIsValid(MyDatabaseId)) {
        MyProc->statusFlags |= PROC_AFFECTS_ALL_HORIZONS;
        ProcGlobal->statusFlags[MyProc->pgxactoff] = MyProc->statusFlags;
    }
    LWLockRelease(ProcArrayLock);
}

// InvalidTransactionId if no standby passes the test.
template <typename Test>
TransactionId oldest_horizon_of(const Test& test)
{
    const std::span<Standby> roster = read_roster();
    WideXid oldest = no_horizon;
    for (const Standby& standby : roster)
        if (standbys_can_decode() && test(standby))
            oldest = std::min(oldest, standby.horizon);
    pfree(roster.data());
    if (oldest == no_horizon)
        return InvalidTransactionId;
    const WideXid next = next_xid();
    oldest = std::max(oldest, next - std::min(next, longest_reach));
    return std::max(static_cast<TransactionId>(oldest), FirstNormalTransactionId);
}

TransactionId oldest_doubted_horizon()
{
    return oldest_horizon_of([](const Standby& standby) { return standby.doubt() != nullptr; });
}

// The server writes a slot's horizons only at restartpoints, and a standby that has restarted
// without them tells its primary that its own standbys need nothing. An outdated one does no harm.
void save_new_horizons()
{
    static std::uint64_t last_digest = 0;
    static TimestampTz next_try = 0; // the server only logs a failure
    const std::span<SlotState> slots = list_slots();
    std::uint64_t digest = 0;
    for (const SlotState& slot : slots)
        if (slot.is_lasting_link && slot.horizon != no_horizon)
            digest +=
                string_hash(NameStr(slot.name), NAMEDATALEN) + (slot.has_catalog_xmin ? 1 : 0);
    pfree(slots.data());
    const TimestampTz now = GetCurrentTimestamp();
    if (std::exchange(last_digest, digest) != digest || (digest != 0 && now >= next_try)) {
        pg::save_slots();
        next_try = now + USECS_PER_MINUTE;
    }
}

} // namespace

void speak_for_standbys()
{
    if (!RecoveryInProgress() || !standbys_can_decode())
        return;
    save_new_horizons();
    set_own_xmin(oldest_horizon_of([](const Standby& standby) {
        return standby.link == Standby::Link::no_slot && standby.silent_since == 0 &&
               (standby.pid != 0 || GetCurrentTimestamp() - standby.away_since < longest_proxy);
    }));
}

void spare_all_catalogs()
{
    set_own_xmin(oldest_doubted_horizon());
}

void drop_own_horizon()
{
    set_own_xmin(InvalidTransactionId);
}

// The server does not advance the xmin of a process that has an active snapshot.
TransactionId begin_sparing_catalogs()
{
    PushActiveSnapshot(ActiveSnapshotSet() ? GetActiveSnapshot() : GetLatestSnapshot());
    const TransactionId own_xmin = MyProc->xmin;
    const TransactionId oldest = oldest_doubted_horizon();
    if (TransactionIdIsValid(oldest) && TransactionIdPrecedes(oldest, own_xmin) &&
        !RecoveryInProgress()) {
        set_own_xmin(oldest);
        GetOldestNonRemovableTransactionId(nullptr); // replaces the bounds that we have cached
    }
    return own_xmin;
}

void end_sparing_catalogs(TransactionId own_xmin)
{
    set_own_xmin(own_xmin);
    PopActiveSnapshot();
}

} // namespace tde::horizon
