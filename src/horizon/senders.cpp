#include "tdeoutput/horizon/senders.hpp"

#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "common/ip.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/proc.h"
#include "storage/procarray.h"
}

namespace tde::horizon {
namespace {

WideXid horizon_at(TransactionId xid)
{
    return TransactionIdIsNormal(xid) ? widen(xid) : no_horizon;
}

} // namespace

// A confirmed position can move back after a crash, but catalog_xmin is saved before it takes
// effect. A standby's xmin counts too: until it has replayed a transaction, a new slot there can
// start before it.
std::span<SlotState> list_slots()
{
    auto* slots = pg::allocate<SlotState>(max_replication_slots);
    std::size_t count = 0;
    LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
    for (int i = 0; i < max_replication_slots; ++i) {
        ReplicationSlot& slot = ReplicationSlotCtl->replication_slots[i];
        if (!slot.in_use)
            continue;
        SpinLockAcquire(&slot.mutex);
        const bool is_physical = SlotIsPhysical((&slot));
        const bool is_valid = !pg::is_invalidated(slot);
        const TransactionId catalog_xmin = slot.effective_catalog_xmin;
        const TransactionId xmin = is_physical ? slot.effective_xmin : InvalidTransactionId;
        SlotState state{slot.data.name,
                        slot.data.database,
                        slot.active_pid,
                        no_horizon,
                        TransactionIdIsValid(catalog_xmin),
                        is_valid && is_physical && slot.data.persistency == RS_PERSISTENT &&
                            slot.data.restart_lsn != InvalidXLogRecPtr,
                        is_physical && !is_valid};
        SpinLockRelease(&slot.mutex);

        if (is_valid)
            state.horizon = std::min(horizon_at(catalog_xmin), horizon_at(xmin));
        slots[count++] = state;
    }
    LWLockRelease(ReplicationSlotControlLock);
    return {slots, count};
}

std::span<Sender> list_senders()
{
    auto* senders = pg::allocate<Sender>(max_wal_senders);
    std::size_t count = 0;
    for (int i = 0; i < max_wal_senders; ++i) {
        WalSnd& shared = WalSndCtl->walsnds[i];
        SpinLockAcquire(&shared.mutex);
        const int pid = shared.pid;
        const bool has_replied = shared.replyTime != 0;
        const bool replays = shared.apply != InvalidXLogRecPtr;
        const bool is_silent =
            shared.write == InvalidXLogRecPtr &&
            (shared.state == WALSNDSTATE_CATCHUP || shared.state == WALSNDSTATE_STREAMING);
        const XLogRecPtr flushed = shared.flush;
        SpinLockRelease(&shared.mutex);

        const PGPROC* process = BackendPidGetProc(pid);
        if (process == nullptr || OidIsValid(process->databaseId))
            continue;
        Sender& sender = senders[count++];
        sender = {pid, Sender::Client::unknown, horizon_at(process->xmin), is_silent, flushed};
        if (has_replied)
            sender.client = replays || sender.horizon != no_horizon ? Sender::Client::standby
                                                                    : Sender::Client::wal_copier;
    }
    return {senders, count};
}

ClientName name_client_of(int pid)
{
    ClientName name{};
    for (int i = 1; i <= pgstat_fetch_stat_numbackends(); ++i) {
        const PgBackendStatus& status = pg::backend_status_at(i)->backendStatus;
        if (status.st_procpid != pid)
            continue;
        std::array<char, NI_MAXHOST> host{};
        pg_getnameinfo_all(&status.st_clientaddr.addr, static_cast<int>(status.st_clientaddr.salen),
                           host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
        snprintf(name.data(), name.size(), "%s at %s", status.st_appname, host.data());
    }
    pgstat_clear_backend_activity_snapshot();
    return name;
}

} // namespace tde::horizon
