#include "tdeoutput/jobs/launcher.hpp"

#include "tdeoutput/core/io/trash.hpp"
#include "tdeoutput/horizon/own_horizon.hpp"
#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/jobs/errand.hpp"
#include "tdeoutput/pg/locks.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/pg/shared_memory.hpp"
#include "tdeoutput/pg_tde/freed_keys.hpp"

extern "C" {
#include "catalog/pg_database.h"
#include "postmaster/interrupt.h"
#include "replication/logicallauncher.h"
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
constexpr TimestampTz longest_pause_after_error = 600 * second;
constexpr TimestampTz longest_pause_in_rekeying = 30 * second;
constexpr TimestampTz shredding_interval = 100 * millisecond;

struct Database {
    Oid oid;
    bool is_listed = true;
    bool is_unchecked = false; // for its principal key, since the start or the promotion
    bool is_rekeying = false;
    TimestampTz due;
    TimestampTz last_visit = 0;
    pg::WideXid awaited_horizon = pg::no_horizon;
    TimestampTz failing_since = 0;
    uint32 error_hash = 0;
};

template <typename Body>
void in_transaction(const Body& body)
{
    MemoryContext memory = CurrentMemoryContext;
    pg::drop_own_horizon();
    StartTransactionCommand();
    body();
    CommitTransactionCommand();
    MemoryContextSwitchTo(memory);
    pg::speak_for_standbys();
}

// A worker would wait for whoever is copying, renaming or dropping the database.
bool is_locked(Oid database)
{
    bool is_free = false;
    in_transaction([&] {
        is_free =
            pg::try_lock_object(InvalidOid, DatabaseRelationId, database, 0, RowExclusiveLock);
    });
    return !is_free;
}

// True if that is news.
bool announce_lack_of_worker_slot(bool is_lacking)
{
    pg::WorkBoard& board = pg::work_board();
    SpinLockAcquire(&board.lock);
    const bool was_lacking = std::exchange(board.lacks_worker_slot, is_lacking);
    SpinLockRelease(&board.lock);
    return is_lacking && !was_lacking;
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
            if (is_standby_ == false)
                pg::drop_own_horizon();
        }
        if (const bool is_standby = RecoveryInProgress();
            std::exchange(is_standby_, is_standby) != is_standby)
            begin_new_role();
        if (is_standby_ == false && !errand_) // a transaction would end our horizon
            take_requests();
        if (now_ >= next_look_at_slots_)
            watch_slots();
        const TimestampTz next_visit = errand_ ? never : send_worker();
        if (now_ >= next_shredding_)
            shred_trash();
        const TimestampTz next_shredding = next_shredding_ > now_ ? next_shredding_ : never;
        return std::min({next_look_at_slots_, next_visit, next_shredding});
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
        in_transaction([&] {
            for (const DatabaseEntry& entry : list_databases()) {
                bool is_known = false;
                auto& database = *static_cast<Database*>(
                    hash_search(databases_, &entry.oid, HASH_ENTER, &is_known));
                if (!is_known)
                    database = {.oid = entry.oid, .due = is_standby_ == true ? never : now_};
                database.is_listed = true;
            }
        });
        for_each_database([&](Database& database) {
            if (!std::exchange(database.is_listed, false))
                hash_search(databases_, &database.oid, HASH_REMOVE, nullptr);
        });
        next_listing_ = now_ + listing_interval;
    }

    // At the start, and at a promotion.
    void begin_new_role()
    {
        list();
        for_each_database([&](Database& database) {
            database.is_unchecked = true;
            database.due = now_;
        });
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
                    std::ranges::find(listed, database.oid) != listed.end()) {
                    const TimestampTz gap =
                        database.error_hash != 0 ? pause_after_error : shortest_gap;
                    database.due =
                        std::min(database.due, std::max(now_, database.last_visit + gap));
                }
            });
    }

    // A slot's horizon moves only at a record of the running transactions, and an idle server
    // writes one every 15 seconds at best. So we write a few whenever the picture has changed.
    void watch_slots()
    {
        next_look_at_slots_ = now_ + second;
        pg::update_roster();
        pg::speak_for_standbys();
        if (is_standby_ == true)
            return;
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

        // A re-keying may last for hours, and VACUUM must go on.
        if (is_standby_ == false && !database->is_rekeying)
            pg::spare_all_catalogs();
        MemoryContext memory = MemoryContextSwitchTo(TopMemoryContext);
        errand_ = Errand::start({.database = database->oid,
                                 .error_hash = database->error_hash,
                                 .task = ErrandMessage::Upkeep{database->is_unchecked}});
        MemoryContextSwitchTo(memory);
        if (!errand_ && is_standby_ == false)
            pg::drop_own_horizon();
        if (announce_lack_of_worker_slot(!errand_))
            warn_of_lacking_workers();
        database->is_unchecked &= !errand_;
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
        database->is_unchecked |= report->checks_principal_key && !message.is_done;
        database->is_rekeying = report->next_visit_ms == 0 && !report->checks_principal_key;
        database->error_hash = message.is_done ? 0 : message.error_hash;
        database->awaited_horizon = message.is_done ? report->awaited_horizon : pg::no_horizon;

        TimestampTz due = report->has_key_store ? now_ + longest_gap : never;
        if (message.is_done && !report->is_stuck) {
            database->failing_since = 0;
            if (report->next_visit_ms >= 0)
                due = now_ + report->next_visit_ms * millisecond;
        } else {
            if (database->failing_since == 0)
                database->failing_since = now_;
            due = now_ + std::clamp(now_ - database->failing_since, pause_after_error,
                                    message.is_done ? longest_pause_in_rekeying
                                                    : longest_pause_after_error);
        }
        database->due = std::min(database->due, due);
    }

    void shred_trash()
    {
        constexpr std::size_t most_at_once = std::size_t{64} << 20; // workers wait meanwhile
        const std::size_t rate =
            is_trash_crowded_ ? 0 : static_cast<std::size_t>(settings::erasure_rate) << 10;
        const std::size_t budget =
            rate > 0 ? std::min(most_at_once, rate / (second / shredding_interval)) : most_at_once;
        Trash::Progress progress{};
        if (Failure failure; !attempt(failure, [&] { progress = trash_.shred_some(budget); }))
            progress.failure = failure;
        if (progress.failure && !std::exchange(has_complained_of_trash_, true))
            pg::report(WARNING, *progress.failure, "could not erase a dropped file");
        if (!progress.failure && !progress.has_written)
            has_complained_of_trash_ = false;
        is_trash_crowded_ = progress.is_crowded;
        if (progress.has_written)
            next_shredding_ = now_ + (rate > 0 && !is_trash_crowded_ ? shredding_interval : 1);
    }

    HTAB* databases_;
    Trash& trash_;
    std::optional<Errand> errand_;
    TimestampTz now_ = 0;
    TimestampTz next_listing_ = 0;
    TimestampTz next_shredding_ = 0;
    TimestampTz next_look_at_slots_ = 0;
    std::uint64_t last_picture_ = 0;
    int records_due_ = 0;
    std::optional<bool> is_standby_;
    bool is_trash_crowded_ = false;
    bool has_complained_of_trash_ = false;
};

void announce(Latch* latch)
{
    pg::WorkBoard& board = pg::work_board();
    SpinLockAcquire(&board.lock);
    board.launcher = latch;
    SpinLockRelease(&board.lock);
}

shmem_startup_hook_type previous_shmem_startup = nullptr;

// Our last chance before recovery, also after a crash that the postmaster has survived.
void prepare_for_recovery()
{
    if (previous_shmem_startup != nullptr)
        previous_shmem_startup();
    Failure failure;
    if (!IsUnderPostmaster &&
        !attempt(failure, [] { hold_unlogged_indexes(TABLESPACE_VERSION_DIRECTORY); }))
        pg::report(WARNING, failure, "indexes of unlogged tables may be reset without erasure");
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
    if (IsBinaryUpgrade)
        return;
    BackgroundWorker launcher = describe_worker("tde_heap launcher", "tde_heap_launcher_main");
    launcher.bgw_restart_time = 1;
    RegisterBackgroundWorker(&launcher);
    // The server's own launcher, for logical replication, comes first.
    if (max_worker_processes <= (max_logical_replication_workers > 0 ? 1 : 0))
        warn_of_lacking_workers();
    pg::listen_for_siblings();
    previous_shmem_startup = std::exchange(shmem_startup_hook, prepare_for_recovery);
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
