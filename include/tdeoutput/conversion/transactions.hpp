// The converter's transactions, and the parts of them that may fail alone.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "utils/guc.h"
#include "utils/resowner.h"
}

namespace tde::conversion {

inline constexpr TimestampTz millisecond = 1000;

template <typename Body>
void in_transaction(const Body& body)
{
    MemoryContext memory = CurrentMemoryContext;
    SetCurrentStatementStartTimestamp();
    StartTransactionCommand();
    body();
    CommitTransactionCommand();
    MemoryContextSwitchTo(memory);
}

template <typename Body>
void with_new_snapshot(const Body& body)
{
    PushActiveSnapshot(GetTransactionSnapshot());
    body();
    PopActiveSnapshot();
}

// Runs `body` in a subtransaction. False if that has failed with an SQLSTATE that `is_harmless`
// accepts. Any other error is raised.
template <typename Body, typename Test>
bool try_in_subtransaction(const Body& body, const Test& is_harmless)
{
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    ErrorData* volatile error = nullptr;
    BeginInternalSubTransaction(nullptr);
    MemoryContextSwitchTo(memory);
    PG_TRY();
    {
        body();
        ReleaseCurrentSubTransaction();
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(memory);
        error = CopyErrorData();
        FlushErrorState();
        RollbackAndReleaseCurrentSubTransaction();
    }
    PG_END_TRY();
    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = owner;
    if (error != nullptr && !is_harmless(error->sqlerrcode))
        ReThrowError(error);
    return error == nullptr;
}

// False, with all of `body` undone, if it has had to wait longer than that for a lock.
template <typename Body>
bool try_with_patience(TimestampTz patience, const Body& body)
{
    return try_in_subtransaction(
        [&] {
            const int level = NewGUCNestLevel();
            set_config_option("lock_timeout", psprintf(INT64_FORMAT, patience / millisecond),
                              PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
            body();
            CHECK_FOR_INTERRUPTS(); // the time may have run out just as a lock was granted
            AtEOXact_GUC(true, level);
        },
        [](int state) {
            return state == ERRCODE_LOCK_NOT_AVAILABLE || state == ERRCODE_T_R_DEADLOCK_DETECTED;
        });
}

} // namespace tde::conversion
