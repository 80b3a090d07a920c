#include "tdeoutput/jobs/launcher.hpp"

#include "tdeoutput/horizon/own_horizon.hpp"
#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/jobs/board.hpp"
#include "tdeoutput/jobs/schedule.hpp"
#include "tdeoutput/jobs/visit.hpp"
#include "tdeoutput/pg/databases.hpp"
#include "tdeoutput/pg/locks.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/pg_database.h"
#include "postmaster/interrupt.h"
#include "replication/logicallauncher.h"
#include "storage/ipc.h"
#include "storage/standby.h"
#include "utils/guc.h"

PGDLLEXPORT void tde_heap_launcher_main(Datum argument);
}

namespace tde::jobs {
namespace {

constexpr TimestampTz millisecond = 1000;
constexpr TimestampTz second = 1000 * millisecond;

constexpr TimestampTz listing_interval = 5 * second;
constexpr TimestampTz shortest_gap = 200 * millisecond; // between two requested visits
constexpr TimestampTz longest_gap = 300 * second;       // for work that nobody announced
constexpr TimestampTz pause_after_error = 2 * second;
constexpr TimestampTz longest_pause_after_error = 600 * second;
constexpr TimestampTz longest_pause_while_stuck = 30 * second;
constexpr TimestampTz pause_while_waiting = 500 * millisecond;
constexpr TimestampTz polling_interval = 20 * millisecond; // while requests keep coming

// A visit reads all of a database's keys and tables. The more there are, the rarer the visits, so
// that they take a constant share of a core, however often keys are retired.
constexpr TimestampTz gap_per_cpu_time = 10;
constexpr TimestampTz longest_rest = 10 * second;

bool is_listing_outdated = true;

template <typename Body>
void in_transaction(const Body& body)
{
    MemoryContext memory = CurrentMemoryContext;
    horizon::drop_own_horizon();
    StartTransactionCommand();
    body();
    CommitTransactionCommand();
    MemoryContextSwitchTo(memory);
    horizon::speak_for_standbys();
}

// A worker would wait for whoever is copying, renaming or dropping the database.
bool is_locked_by_another(Oid database)
{
    bool is_free = false;
    in_transaction([&] {
        is_free =
            pg::try_lock_object(InvalidOid, DatabaseRelationId, database, 0, RowExclusiveLock);
        AcceptInvalidationMessages();
    });
    return !is_free;
}

// True if that is news.
bool announce_lack_of_worker_slot(bool is_lacking)
{
    WorkBoard& board = work_board();
    SpinLockAcquire(&board.lock);
    const bool was_lacking = std::exchange(board.lacks_worker_slot, is_lacking);
    SpinLockRelease(&board.lock);
    return is_lacking && !was_lacking;
}

class Launcher {
public:
    Launcher() : chores_(pg::allocate<ChoreProgress>(all_chores().size()), all_chores().size())
    {
        std::ranges::fill(chores_, ChoreProgress{});
        CacheRegisterSyscacheCallback(
            DATABASEOID, [](Datum, int, uint32) { is_listing_outdated = true; }, 0);
    }

    // Returns the time of the next round, unless something wakes us.
    TimestampTz run_round()
    {
        now_ = GetCurrentTimestamp();
        if (worker_ && !worker_->is_running()) {
            hear_report(worker_->finish<Visit>());
            worker_.reset();
            if (is_standby_ == false)
                horizon::drop_own_horizon();
        }
        if (const bool is_standby = RecoveryInProgress();
            std::exchange(is_standby_, is_standby) != is_standby)
            begin_new_role();
        const TimestampTz next_poll = is_standby_ == false ? take_requests() : never;
        // A transaction would end our horizon.
        if (is_standby_ == false && !worker_ && now_ >= next_listing_)
            list();
        const bool looks_at_slots = now_ >= next_look_at_slots_;
        const std::uint64_t slot_digest = looks_at_slots ? watch_slots() : 0;
        const TimestampTz next_visit = worker_ ? never : send_worker();
        const TimestampTz next_chore = do_chores();
        if (looks_at_slots && is_standby_ == false)
            nudge_slots(slot_digest);
        return std::min({next_look_at_slots_, next_poll, next_visit, next_chore});
    }

private:
    // A database that is new to us may have work: from before a restart, or from its template.
    void list()
    {
        in_transaction([&] {
            is_listing_outdated = false;
            for (const pg::DatabaseEntry& entry : pg::list_databases())
                schedule_.find_or_add(entry.oid, is_standby_ == true ? never : now_).is_listed =
                    true;
        });
        schedule_.for_each([&](Database& database) {
            if (!std::exchange(database.is_listed, false))
                schedule_.remove(database);
        });
        next_listing_ = now_ + listing_interval;
    }

    // At the start, and at a promotion.
    void begin_new_role()
    {
        list();
        schedule_.for_each([&](Database& database) {
            database.occasion = Occasion::start;
            schedule_.set_due(database, now_);
        });
    }

    void ask_for_visit(Database& database, TimestampTz earliest)
    {
        schedule_.set_due(database,
                          std::min(database.due, std::max({now_, earliest, database.rests_until})));
    }

    // Returns when to look again.
    TimestampTz take_requests()
    {
        if (now_ < next_poll_)
            return next_poll_;
        WorkBoard& board = work_board();
        SpinLockAcquire(&board.lock);
        const std::size_t count = std::exchange(board.request_count, 0);
        const auto requests = board.requests;
        board.is_polling = count > 0;
        SpinLockRelease(&board.lock);
        if (count == 0)
            return never;

        const auto grant = [&](Database& database) {
            ask_for_visit(database,
                          database.last_visit +
                              (database.error_hash != 0 ? pause_after_error : shortest_gap));
        };
        for (const Oid oid : std::span(requests).first(std::min(count, requests.size()))) {
            is_listing_outdated |= schedule_.find(oid) == nullptr;
            grant(schedule_.find_or_add(oid, now_));
        }
        if (count > requests.size())
            schedule_.for_each(grant);
        return next_poll_ = now_ + polling_interval;
    }

    // Returns a number that changes when a slot moves for which a database waits, or 0.
    std::uint64_t watch_slots()
    {
        next_look_at_slots_ = now_ + second;
        horizon::update_roster();
        horizon::speak_for_standbys();
        const horizon::SlotHorizons horizons;
        std::uint64_t digest = 0;
        schedule_.for_each([&](Database& database) {
            if (database.awaited_horizon == horizon::no_horizon)
                return;
            const horizon::WideXid reached = horizons.of(database.oid);
            if (reached >= database.awaited_horizon)
                ask_for_visit(database, now_);
            else
                digest += reached + database.awaited_horizon;
        });
        return digest;
    }

    // A slot's horizon moves only at a record of the running transactions, and an idle server
    // writes one every 15 seconds at best. So we write a few whenever a slot that we await moves.
    void nudge_slots(std::uint64_t digest)
    {
        for (const ChoreProgress& chore : chores_)
            digest += chore.slot_digest;
        if (std::exchange(last_slot_digest_, digest) != digest)
            records_due_ = 3;
        if (digest != 0 && records_due_ > 0 && XLogStandbyInfoActive()) {
            --records_due_;
            XLogFlush(LogStandbySnapshot());
        }
    }

    TimestampTz do_chores()
    {
        TimestampTz next = never;
        for (std::size_t i = 0; i < chores_.size(); ++i) {
            Assert(!IsTransactionState());
            if (now_ >= chores_[i].resume_at)
                chores_[i] = all_chores()[i]->step(now_);
            if (chores_[i].resume_at > now_)
                next = std::min(next, chores_[i].resume_at);
        }
        return next;
    }

    TimestampTz send_worker()
    {
        Database* database = schedule_.most_overdue();
        if (database == nullptr || database->due > now_)
            return database != nullptr ? database->due : never;
        const Oid oid = database->oid;
        if (is_locked_by_another(oid)) {
            schedule_.set_due(*database, now_ + second);
            return now_;
        }
        if (is_listing_outdated)
            list(); // a worker for a dropped database would log an error
        database = schedule_.find(oid);
        if (database == nullptr)
            return now_;

        // Some jobs last for hours, and VACUUM must go on.
        if (is_standby_ == false && !database->is_in_long_work)
            horizon::spare_all_catalogs();
        MemoryContext memory = MemoryContextSwitchTo(TopMemoryContext);
        worker_ = start_visit({{.database = database->oid, .error_hash = database->error_hash},
                               database->occasion,
                               {}});
        MemoryContextSwitchTo(memory);
        if (!worker_ && is_standby_ == false)
            horizon::drop_own_horizon();
        if (announce_lack_of_worker_slot(!worker_))
            warn_of_lacking_workers();
        if (worker_)
            database->occasion = Occasion::work;
        database->last_visit = now_;
        schedule_.set_due(*database, worker_ ? never : now_ + pause_after_error);
        return database->due;
    }

    static TimestampTz pause_after(const Visit& visit, bool is_standby)
    {
        const Pace pace = visit.progress.pace;
        if (pace == Pace::absent || is_standby)
            return never;
        if (pace == Pace::working || visit.occasion == Occasion::start)
            return 0;
        return pace == Pace::waiting ? pause_while_waiting : longest_gap;
    }

    void hear_report(const Visit& visit)
    {
        Database* database = schedule_.find(visit.database);
        if (database == nullptr)
            return;
        const auto [pace, awaited_horizon] = visit.progress;
        if (visit.occasion == Occasion::start && !visit.is_done)
            database->occasion = Occasion::start;
        database->is_in_long_work = pace == Pace::working;
        database->error_hash = visit.is_done ? 0 : visit.error_hash;
        database->awaited_horizon = visit.is_done ? awaited_horizon : horizon::no_horizon;

        TimestampTz pause = pause_after(visit, is_standby_ == true);
        if (visit.is_done && pace != Pace::stuck) {
            database->failing_since = 0;
        } else {
            if (database->failing_since == 0)
                database->failing_since = now_;
            pause =
                std::clamp(now_ - database->failing_since, pause_after_error,
                           visit.is_done ? longest_pause_while_stuck : longest_pause_after_error);
        }
        const bool rests = visit.occasion == Occasion::work && pace != Pace::working;
        const TimestampTz rest = std::min(gap_per_cpu_time * visit.cpu_time, longest_rest);
        database->rests_until = database->last_visit + (rests ? rest : 0);
        const TimestampTz due =
            pause != never ? std::min(database->due, now_ + pause) : database->due;
        schedule_.set_due(*database, std::max(due, database->rests_until));
    }

    Schedule schedule_;
    std::span<ChoreProgress> chores_; // in the order of all_chores()
    std::optional<Worker> worker_;
    TimestampTz now_ = 0;
    TimestampTz next_listing_ = 0;
    TimestampTz next_poll_ = 0;
    TimestampTz next_look_at_slots_ = 0;
    std::uint64_t last_slot_digest_ = 0;
    int records_due_ = 0;
    std::optional<bool> is_standby_;
};

void announce(Latch* latch)
{
    WorkBoard& board = work_board();
    SpinLockAcquire(&board.lock);
    board.launcher = latch;
    SpinLockRelease(&board.lock);
}

} // namespace

void warn_of_lacking_workers()
{
    ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
            errmsg("erasure and re-keying wait for a background worker slot"),
            errhint("Raise max_worker_processes. tde_heap needs two."));
}

void register_launcher()
{
    BackgroundWorker launcher = describe_worker("tde_heap launcher", "tde_heap_launcher_main");
    launcher.bgw_restart_time = 1;
    RegisterBackgroundWorker(&launcher);
    // The server's own launcher, for logical replication, comes first.
    if (max_worker_processes <= (max_logical_replication_workers > 0 ? 1 : 0))
        warn_of_lacking_workers();
}

} // namespace tde::jobs

void tde_heap_launcher_main(Datum /*argument*/)
{
    using namespace tde::jobs;
    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
    BackgroundWorkerUnblockSignals();
    BackgroundWorkerInitializeConnection(nullptr, nullptr, 0);
    before_shmem_exit([](int, Datum) { announce(nullptr); }, 0);
    announce(MyLatch);

    MemoryContextSwitchTo(TopMemoryContext);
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
