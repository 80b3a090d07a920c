#include "tdeoutput/decode/handler_lock.hpp"

#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "catalog/pg_proc.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
}

namespace tde::decode {
namespace {

std::optional<int> configured_level; // while the commit runs with another
bool must_wait = false;

bool holds_lock()
{
    return pg::has_locked_exclusively(ProcedureRelationId) ||
           pg::has_locked_exclusively(ProcedureOidIndexId);
}

} // namespace

void put_off_wait_for_consumers(XactEvent event)
{
    if (event == XACT_EVENT_PRE_COMMIT) {
        if (SyncRepRequested() && XLogLogicalInfoActive() &&
            TransactionIdIsValid(GetTopTransactionIdIfAny()) && holds_lock())
            configured_level = std::exchange(synchronous_commit, SYNCHRONOUS_COMMIT_LOCAL_FLUSH);
    } else if (const std::optional<int> level = std::exchange(configured_level, std::nullopt)) {
        synchronous_commit = *level;
        must_wait |= event == XACT_EVENT_COMMIT;
    }
}

void wait_for_consumers_if_put_off()
{
    // VACUUM keeps its lock past the commit, and gives it up before its next transaction.
    if (must_wait && !holds_lock() && std::exchange(must_wait, false))
        SyncRepWaitForLSN(XactLastCommitEnd, true);
}

} // namespace tde::decode
