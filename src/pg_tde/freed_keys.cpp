#include "tdeoutput/pg_tde/freed_keys.hpp"

#include "tdeoutput/core/io/trash.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg_tde/core/copies.hpp"

namespace tde::pg_tde {

// A slot that is made after this waits for the transaction, and so needs none of its keys.
void keep_freed_keys()
{
    if (!RmgrIdExists(resource_manager_id))
        return;
    const std::span<pg::Locator> dropped = pg::files_dropped_by(pg::Ending::commit);
    if (dropped.empty() || horizon::slot_horizon(MyDatabaseId) == horizon::no_horizon)
        return;

    const std::span numbers(pg::allocate<FileNumber>(dropped.size()), dropped.size());
    std::ranges::transform(dropped, numbers.begin(),
                           [](const pg::Locator& file) { return pg::file_id(file).number; });
    std::ranges::sort(numbers);
    const horizon::WideXid xid = U64FromFullTransactionId(GetTopFullTransactionId());
    const XLogRecPtr lsn = GetXLogInsertRecPtr();
    Failure failure;
    bool is_kept = false;
    // What we cannot read is no reason to refuse a DROP, but what we cannot write would be lost.
    if (!attempt(failure,
                 [&] { is_kept = KeyCopies(key_directory).keep(MyDatabaseId, xid, lsn, numbers); }))
        pg::report(failure.cause == Cause::file_unwritable ? ERROR : WARNING, failure,
                   "could not keep the keys of dropped pg_tde tables for the slots",
                   "Check the data directory, or let the slots catch up first.");
    if (is_kept)
        jobs::wake_launcher();
}

namespace {

std::uint64_t erase_copies()
{
    constexpr const char* what = "could not erase a copy of pg_tde's keys";
    auto& files = *pg::make_owned<std::vector<CopyFile>>(CurrentMemoryContext);
    Failure failure;
    bool has_failed = !attempt(failure, [&] { files = KeyCopies(key_directory).list(); });
    std::uint64_t slot_digest = 0;
    for (const CopyFile& file : files) {
        if (const horizon::WideXid horizon = horizon::slot_horizon(file.database);
            horizon <= file.xid)
            slot_digest += horizon + file.xid;
        else
            has_failed |= !attempt(failure, [&] { shred(file.path); });
    }
    static bool has_complained = false;
    if (!std::exchange(has_complained, has_failed) && has_failed)
        pg::report(WARNING, failure, what);
    return slot_digest;
}

bool has_copies_of(Oid database)
{
    bool found = false;
    pg::run_core("could not list the copies of pg_tde's keys", [&] {
        found =
            std::ranges::count(KeyCopies(key_directory).list(), database, &CopyFile::database) > 0;
    });
    return found;
}

jobs::ChoreProgress look_at_copies(TimestampTz now)
{
    return {now + USECS_PER_SEC, RecoveryInProgress() ? 0 : erase_copies()};
}

} // namespace

constexpr jobs::Chore copies_chore{look_at_copies, has_copies_of};

} // namespace tde::pg_tde
