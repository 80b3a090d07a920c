#include "tdeoutput/pg/slots.hpp"

#include "tdeoutput/pg/compat.hpp"

namespace tde::pg {
namespace {

// A confirmed position can move back after a crash, but catalog_xmin is saved before it takes
// effect. A standby's xmin counts too: until it has replayed a transaction, a new slot there can
// start before it.
template <typename Use>
void for_each_horizon(Oid database, const Use& use)
{
    LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
    for (int i = 0; i < max_replication_slots; ++i) {
        ReplicationSlot& slot = ReplicationSlotCtl->replication_slots[i];
        if (!slot.in_use)
            continue;
        SpinLockAcquire(&slot.mutex);
        const bool is_physical = SlotIsPhysical((&slot));
        const bool matters =
            (is_physical || slot.data.database == database) && !is_invalidated(slot);
        const std::array limits{slot.effective_catalog_xmin,
                                is_physical ? slot.effective_xmin : InvalidTransactionId};
        SpinLockRelease(&slot.mutex);

        WideXid horizon = no_horizon;
        for (const TransactionId limit : limits)
            if (matters && TransactionIdIsNormal(limit))
                horizon = std::min(horizon, widen(limit));
        use(NameStr(slot.data.name), horizon);
    }
    LWLockRelease(ReplicationSlotControlLock);
}

} // namespace

WideXid next_xid()
{
    return U64FromFullTransactionId(ReadNextFullTransactionId());
}

WideXid widen(TransactionId xid)
{
    const WideXid next = next_xid();
    return next - std::min<WideXid>(next, static_cast<TransactionId>(next) - xid);
}

WideXid slot_horizon(Oid database)
{
    WideXid oldest = no_horizon;
    for_each_horizon(database,
                     [&](const char*, WideXid horizon) { oldest = std::min(oldest, horizon); });
    return oldest;
}

const char* name_slots_before(Oid database, WideXid xid)
{
    const char* names = nullptr;
    for_each_horizon(database, [&](const char* name, WideXid horizon) {
        if (horizon < xid)
            names =
                names != nullptr ? psprintf("%s, slot %s", names, name) : psprintf("slot %s", name);
    });
    return names;
}

} // namespace tde::pg
