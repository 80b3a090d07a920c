#include "tdeoutput/workers/launcher.hpp"

#include "tdeoutput/pg/locks.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/pg/shared_memory.hpp"
#include "tdeoutput/providers/trash.hpp"
#include "tdeoutput/workers/errand.hpp"
#include "tdeoutput/workers/pg_tde_copies.hpp"

extern "C" {
#include "catalog/pg_database.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/standby.h"
#include "utils/guc.h"

PGDLLEXPORT void tde_heap_launcher_main(Datum argument);
}

namespace tde::workers {
namespace {

constexpr TimestampTz millisecond = 1000;
constexpr TimestampTz second = 1000 * millisecond;
constexpr TimestampTz never = DT_NOEND;

constexpr TimestampTz listing_interval = 5 * second;
constexpr TimestampTz shortest_gap = 200 * millisecond; // between two requested visits
constexpr TimestampTz longest_gap = 300 * second;       // for work that nobody announced
constexpr TimestampTz pause_after_error = 2 * second;
constexpr TimestampTz shredding_interval = 100 * millisecond;

struct Database {
    Oid oid;
    bool is_listed;
    TimestampTz due;
    TimestampTz last_visit;
    pg::WideXid awaited_horizon;
};

// A worker would wait for whoever is copying, renaming or dropping the database.
bool is_locked(Oid database)
{
    MemoryContext memory = CurrentMemoryContext;
    StartTransactionCommand();
    const bool is_free =
        pg::try_lock_object(InvalidOid, DatabaseRelationId, database, 0, RowExclusiveLock);
    CommitTransactionCommand();
    MemoryContextSwitchTo(memory);
    return !is_free;
}

class Launcher {
public:
    Launcher() : trash_(*pg::make_owned<Trash>(TopMemoryContext, TABLESPACE_VERSION_DIRECTORY))
    {
        HASHCTL layout{};
        layout.keysize = sizeof(Oid);
        layout.entrysize = sizeof(Database);
        databases_ = hash_create("tde_heap databases", 16, &layout, HASH_ELEM | HASH_BLOBS);
    }

    // Returns the time of the next round, unless something wakes us.
    TimestampTz run_round()
    {
        now_ = GetCurrentTimestamp();
        if (errand_ && !errand_->is_running()) {
            hear_report(errand_->finish());
            errand_.reset();
        }
        take_requests();
        const TimestampTz next_look_at_slots = watch_slots();
        const TimestampTz next_visit = errand_ ? never : send_worker();
        if (now_ >= next_shredding_)
            shred_trash();
        const TimestampTz next_shredding = next_shredding_ > now_ ? next_shredding_ : never;
        return std::min({next_listing_, next_look_at_slots, next_visit, next_shredding});
    }

private:
    template <typename Use>
    void for_each_database(const Use& use)
    {
        HASH_SEQ_STATUS scan;
        hash_seq_init(&scan, databases_);
        while (auto* database = static_cast<Database*>(hash_seq_search(&scan)))
            use(*database);
    }

    Database* find(Oid oid)
    {
        return static_cast<Database*>(hash_search(databases_, &oid, HASH_FIND, nullptr));
    }

    // A database that is new to us may have work: from before a restart, or from its template.
    void list()
    {
        MemoryContext memory = CurrentMemoryContext;
        StartTransactionCommand();
        for (const DatabaseEntry& entry : list_databases()) {
            bool is_known = false;
            auto& database =
                *static_cast<Database*>(hash_search(databases_, &entry.oid, HASH_ENTER, &is_known));
            if (!is_known)
                database = {entry.oid, true, now_, 0, pg::no_horizon};
            database.is_listed = true;
        }
        CommitTransactionCommand();
        MemoryContextSwitchTo(memory);
        for_each_database([&](Database& database) {
            if (!std::exchange(database.is_listed, false))
                hash_search(databases_, &database.oid, HASH_REMOVE, nullptr);
        });
        next_listing_ = now_ + listing_interval;
    }

    void take_requests()
    {
        pg::WorkBoard& board = pg::work_board();
        SpinLockAcquire(&board.lock);
        const std::size_t count = std::exchange(board.request_count, 0);
        const auto requests = board.requests;
        SpinLockRelease(&board.lock);

        const auto listed = std::span(requests).first(std::min(count, requests.size()));
        if (now_ >= next_listing_ ||
            !std::ranges::all_of(listed, [&](Oid oid) { return find(oid) != nullptr; }))
            list();
        if (count > 0)
            for_each_database([&](Database& database) {
                if (count > listed.size() ||
                    std::ranges::find(listed, database.oid) != listed.end())
                    database.due =
                        std::min(database.due, std::max(now_, database.last_visit + shortest_gap));
            });
    }

    // A slot's horizon moves only at a record of the running transactions, and an idle server
    // writes one every 15 seconds at best. So we write a few whenever the picture has changed.
    TimestampTz watch_slots()
    {
        if (now_ < last_look_at_slots_ + second)
            return last_look_at_slots_ + second;
        last_look_at_slots_ = now_;
        std::uint64_t picture = erase_pg_tde_copies();
        for_each_database([&](Database& database) {
            if (database.awaited_horizon == pg::no_horizon)
                return;
            const pg::WideXid horizon = pg::slot_horizon(database.oid);
            if (horizon >= database.awaited_horizon)
                database.due = std::min(database.due, now_);
            else
                picture += horizon + database.awaited_horizon;
        });
        if (std::exchange(last_picture_, picture) != picture)
            records_due_ = 3;
        if (picture != 0 && records_due_ > 0 && XLogStandbyInfoActive()) {
            --records_due_;
            XLogFlush(LogStandbySnapshot());
        }
        return picture != 0 ? now_ + second : never;
    }

    Database* most_overdue()
    {
        Database* first = nullptr;
        for_each_database([&](Database& database) {
            if (first == nullptr || database.due < first->due)
                first = &database;
        });
        return first;
    }

    TimestampTz send_worker()
    {
        Database* database = most_overdue();
        if (database == nullptr || database->due > now_)
            return database != nullptr ? database->due : never;
        const Oid oid = database->oid;
        if (is_locked(oid)) {
            database->due = now_ + second;
            return now_;
        }
        list(); // a worker for a dropped database would log an error
        database = find(oid);
        if (database == nullptr)
            return now_;

        MemoryContext memory = MemoryContextSwitchTo(TopMemoryContext);
        errand_ = Errand::start({database->oid, false, ErrandMessage::Upkeep{}});
        MemoryContextSwitchTo(memory);
        if (!errand_ && !lacks_worker_slot_)
            ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
                    errmsg("erasure and re-keying wait for a background worker slot"),
                    errhint("Raise max_worker_processes."));
        lacks_worker_slot_ = !errand_;
        database->last_visit = now_;
        database->due = errand_ ? never : now_ + pause_after_error;
        return database->due;
    }

    void hear_report(const ErrandMessage& message)
    {
        Database* database = find(message.database);
        const auto* report = std::get_if<ErrandMessage::Upkeep>(&message.task);
        if (database == nullptr || report == nullptr)
            return;
        TimestampTz due = now_ + pause_after_error;
        if (message.is_done) {
            database->awaited_horizon = report->awaited_horizon;
            due = report->has_key_store ? now_ + longest_gap : never;
            if (report->next_visit_ms >= 0)
                due = now_ + report->next_visit_ms * millisecond;
        }
        database->due = std::min(database->due, due);
    }

    void shred_trash()
    {
        constexpr std::size_t most_at_once = std::size_t{64} << 20; // workers wait meanwhile
        const std::size_t rate = static_cast<std::size_t>(settings::erasure_rate) << 10;
        const std::size_t budget =
            rate > 0 ? std::min(most_at_once, rate / (second / shredding_interval)) : most_at_once;
        bool had_work = false;
        if (Failure failure; !attempt(failure, [&] { had_work = trash_.shred_some(budget); })) {
            pg::report(WARNING, failure, "could not erase a dropped file");
            next_shredding_ = now_ + 5 * pause_after_error;
        } else if (had_work) {
            next_shredding_ = now_ + (rate > 0 ? shredding_interval : 1);
        }
    }

    HTAB* databases_;
    Trash& trash_;
    std::optional<Errand> errand_;
    TimestampTz now_ = 0;
    TimestampTz next_listing_ = 0;
    TimestampTz next_shredding_ = 0;
    TimestampTz last_look_at_slots_ = 0;
    std::uint64_t last_picture_ = 0;
    int records_due_ = 0;
    bool lacks_worker_slot_ = false;
};

void announce(Latch* latch)
{
    pg::WorkBoard& board = pg::work_board();
    SpinLockAcquire(&board.lock);
    board.launcher = latch;
    SpinLockRelease(&board.lock);
}

} // namespace

void register_launcher()
{
    if (IsBinaryUpgrade)
        return;
    BackgroundWorker launcher = describe_worker("tde_heap launcher", "tde_heap_launcher_main");
    launcher.bgw_restart_time = 1;
    RegisterBackgroundWorker(&launcher);
}

} // namespace tde::workers

void tde_heap_launcher_main(Datum /*argument*/)
{
    using namespace tde::workers;
    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
    BackgroundWorkerUnblockSignals();
    BackgroundWorkerInitializeConnection(nullptr, nullptr, 0);
    before_shmem_exit([](int, Datum) { announce(nullptr); }, 0);
    announce(MyLatch);

    Launcher launcher;
    MemoryContext round_memory =
        AllocSetContextCreate(TopMemoryContext, "tde_heap launcher", ALLOCSET_DEFAULT_SIZES);
    while (ShutdownRequestPending == 0) {
        CHECK_FOR_INTERRUPTS();
        if (ConfigReloadPending != 0) {
            ConfigReloadPending = 0;
            ProcessConfigFile(PGC_SIGHUP);
        }
        MemoryContextSwitchTo(round_memory);
        const TimestampTz next_round = launcher.run_round();
        MemoryContextReset(round_memory);
        WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
                  TimestampDifferenceMilliseconds(GetCurrentTimestamp(), next_round),
                  PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
    }
    proc_exit(1); // so that it is started again, unless the server is stopping
}
