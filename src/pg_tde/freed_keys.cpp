#include "tdeoutput/pg_tde/freed_keys.hpp"

#include "tdeoutput/core/io/trash.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg_tde/core/copies.hpp"

namespace tde::workers {
namespace {

// A slot that is made after this waits for the transaction, and so needs none of its keys.
void on_transaction(XactEvent event, void* /*argument*/)
{
    if (event != XACT_EVENT_PRE_COMMIT || !RmgrIdExists(pg_tde::resource_manager_id))
        return;
    const std::span<pg::Locator> dropped = pg::files_dropped_by(true);
    if (dropped.empty() || pg::slot_horizon(MyDatabaseId) == pg::no_horizon)
        return;

    const std::span numbers(pg::allocate<pg_tde::FileNumber>(dropped.size()), dropped.size());
    std::ranges::transform(dropped, numbers.begin(),
                           [](const pg::Locator& file) { return pg::file_id(file).number; });
    std::ranges::sort(numbers);
    const pg::WideXid xid = U64FromFullTransactionId(GetTopFullTransactionId());
    const XLogRecPtr lsn = GetXLogInsertRecPtr();
    Failure failure;
    bool is_kept = false;
    // What we cannot read is no reason to refuse a DROP, but what we cannot write would be lost.
    if (!attempt(failure, [&] {
            is_kept =
                pg_tde::KeyCopies(pg_tde::key_directory).keep(MyDatabaseId, xid, lsn, numbers);
        }))
        pg::report(failure.cause == Cause::file_unwritable ? ERROR : WARNING, failure,
                   "could not keep the keys of dropped pg_tde tables for the slots",
                   "Check the data directory, or let the slots catch up first.");
    if (is_kept)
        pg::wake_launcher();
}

} // namespace

void keep_freed_pg_tde_keys()
{
    RegisterXactCallback(on_transaction, nullptr);
}

std::uint64_t erase_pg_tde_copies()
{
    constexpr const char* what = "could not erase a copy of pg_tde's keys";
    auto& files = *pg::make_owned<std::vector<pg_tde::CopyFile>>(CurrentMemoryContext);
    Failure failure;
    bool has_failed =
        !attempt(failure, [&] { files = pg_tde::KeyCopies(pg_tde::key_directory).list(); });
    std::uint64_t state = 0;
    for (const pg_tde::CopyFile& file : files) {
        if (const pg::WideXid horizon = pg::slot_horizon(file.database); horizon <= file.xid)
            state += horizon + file.xid;
        else
            has_failed |= !attempt(failure, [&] { shred(file.path); });
    }
    static bool has_complained = false;
    if (!std::exchange(has_complained, has_failed) && has_failed)
        pg::report(WARNING, failure, what);
    return state;
}

bool has_pg_tde_copies(Oid database)
{
    bool found = false;
    pg::run_core("could not list the copies of pg_tde's keys", [&] {
        found = std::ranges::count(pg_tde::KeyCopies(pg_tde::key_directory).list(), database,
                                   &pg_tde::CopyFile::database) > 0;
    });
    return found;
}

} // namespace tde::workers
