#include "tdeoutput/conversion/attempt.hpp"

#include "tdeoutput/conversion/copy.hpp"
#include "tdeoutput/conversion/status.hpp"
#include "tdeoutput/conversion/swap.hpp"
#include "tdeoutput/conversion/transactions.hpp"
#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/locks.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/pg_database.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/procarray.h"
}

namespace tde::conversion {
namespace {

constexpr int block_kb = BLCKSZ / 1024;
constexpr TimestampTz step_time = 50 * millisecond;
constexpr TimestampTz step_patience = 500 * millisecond; // for locks that keep nobody waiting

// Others wait while we wait for the table's lock, and during the last round. The limit of each
// starts at the first of these, and grows only if that proves too short.
constexpr TimestampTz shortest_stall = 40 * millisecond;
constexpr TimestampTz longest_stall = 320 * millisecond;
constexpr int pause_per_stall = 10;

TimestampTz now()
{
    return GetCurrentTimestamp();
}

void lock_parts(Oid table)
{
    LockRelationOid(table, AccessExclusiveLock);
    const List* parts = parts_of(table);
    for (int i = 0; i < list_length(parts); ++i)
        LockRelationOid(list_nth_oid(parts, i), AccessExclusiveLock);
}

} // namespace

void look_around()
{
    CHECK_FOR_INTERRUPTS();
    if (ConfigReloadPending != 0) {
        ConfigReloadPending = 0;
        ProcessConfigFile(PGC_SIGHUP);
    }
    bool is_in_the_way = false;
    in_transaction([&] {
        is_in_the_way = !pg::try_lock_object(InvalidOid, DatabaseRelationId, MyDatabaseId, 0,
                                             RowExclusiveLock) &&
                        CountDBConnections(MyDatabaseId) == 0;
    });
    if (is_in_the_way)
        proc_exit(0);
    pgstat_report_stat(false);
}

bool Attempt::run()
{
    report_phase(Phase::copying);
    begin();
    copy_rows();
    build_indexes();
    catch_up_and_swap();
    return is_swapped_;
}

void Attempt::close()
{
    if (changes_ != nullptr)
        changes_->close();
    if (mirror_ != nullptr)
        mirror_->map.close();
}

// A failure here leaves nothing, so it may be tried again.
void Attempt::begin()
{
    SetConfigOption("tde_heap.allow_plain_indexes", request_.allows_plain_indexes ? "on" : "off",
                    PGC_SUSET, PGC_S_OVERRIDE);
    const auto create = [&] {
        drop_copy_of(request_.table);
        LockRelationOid(request_.table, AccessShareLock);
        const std::span<Request> requests = read_requests(request_.table);
        is_given_up_ =
            requests.empty() || requests[0].target != request_.target || is_met(request_);
        if (is_given_up_)
            return;
        Relation table = table_open(request_.table, NoLock);
        check_convertible(table, request_.target);
        // Indexes come and go under our lock, so what we describe must be what we copy.
        const List* indexes = indexes_of(request_.table);
        for (int i = 0; i < list_length(indexes); ++i)
            LockRelationOid(list_nth_oid(indexes, i), AccessShareLock);
        Relation copy = table_open(create_copy(table, request_.target), NoLock);
        const std::string_view definition = describe_definition(table, copy);
        is_given_up_ = !equal(indexes, indexes_of(request_.table));

        MemoryContext previous = MemoryContextSwitchTo(memory_);
        definition_ = {static_cast<char*>(
                           memcpy(palloc(definition.size()), definition.data(), definition.size())),
                       definition.size()};
        changes_ = new (palloc(sizeof(ChangedBlocks))) ChangedBlocks(table);
        mirror_ = new (palloc(sizeof(MirrorState))) MirrorState;
        MemoryContextSwitchTo(previous);
        is_logged_ = RelationIsPermanent(table);
        copy_ = RelationGetRelid(copy);
        table_close(copy, NoLock);
        table_close(table, NoLock);
    };
    while (!OidIsValid(copy_) && !is_given_up_) {
        look_around();
        in_transaction([&] {
            const bool is_locked =
                try_with_patience(step_patience, [&] { with_new_snapshot(create); });
            report_phase(is_locked ? Phase::copying : Phase::waiting_for_lock);
        });
    }
}

// Calls `use(table, copy)` with a snapshot, or gives the attempt up. The caller has locked both.
template <typename Use>
void Attempt::use_if_unchanged(const Use& use)
{
    Relation table = try_table_open(request_.table, NoLock);
    Relation copy = try_table_open(copy_, NoLock);
    is_given_up_ =
        table == nullptr || copy == nullptr || describe_definition(table, copy) != definition_ ||
        std::ranges::count(read_requests(request_.table), request_.target, &Request::target) == 0;
    if (!is_given_up_)
        with_new_snapshot([&] { use(table, copy); });
    for (Relation relation : {table, copy})
        if (relation != nullptr)
            table_close(relation, NoLock);
}

// Likewise, in a transaction of its own. The copy's lock keeps VACUUM from passing our horizon.
template <typename Use>
void Attempt::step(const Use& use)
{
    for (bool is_locked = false; !is_locked && !is_given_up_;) {
        look_around();
        has_missed_changes_ |= !changes_->read_wal();
        in_transaction([&] {
            is_locked = try_with_patience(step_patience, [&] {
                LockRelationOid(copy_, ShareUpdateExclusiveLock);
                LockRelationOid(request_.table, AccessShareLock);
            });
            if (is_locked)
                use_if_unchanged(use);
        });
    }
}

Attempt::Round Attempt::start_round()
{
    has_missed_changes_ |= !changes_->read_wal();
    return {.is_full = std::exchange(has_missed_changes_, false)};
}

// Blocks that are added after a full round has begun are named in WAL, or found by the next.
template <typename Test>
void Attempt::advance(Round& round, Relation table, Relation copy, const Test& may_go_on)
{
    Mirror mirror(table, copy, *mirror_);
    const auto visit = [&](BlockNumber block) {
        const Mirror::Result result = mirror.update(block);
        if (result.is_pending)
            changes_->mark(block);
        round.has_pending |= result.is_pending;
        ++round.visited;
        round.changed += result.has_changed ? 1 : 0;
    };
    if (round.end == InvalidBlockNumber)
        round.end = round.is_full ? mirror.end() : changes_->end();
    while (!round.is_over() && may_go_on()) {
        if (round.is_full) {
            if (mirror.end() <= ChangedBlocks::bit_count)
                changes_->take(round.next, round.next + 1);
            visit(round.next++);
        } else if (const std::optional<BlockNumber> bit = changes_->take(round.next, round.end)) {
            for (int64 block = *bit; block < mirror.end(); block += ChangedBlocks::bit_count)
                visit(block);
            round.next = *bit + 1;
        } else {
            round.next = round.end;
        }
    }
    mirror.finish();
}

void Attempt::copy_rows()
{
    Round round{.is_full = true};
    while (!round.is_over() && !is_given_up_) {
        const TimestampTz start = now();
        const int64 before = round.visited;
        const auto time_allowed = [&] {
            return conversion_rate > 0
                       ? (round.visited - before) * block_kb * USECS_PER_SEC / conversion_rate
                       : 0;
        };
        step([&](Relation table, Relation copy) {
            const TimestampTz deadline = now() + step_time;
            advance(round, table, copy, [&] {
                return round.visited == before || (time_allowed() < step_time && now() < deadline);
            });
            report_blocks(round.next, round.end);
        });
        jobs::sleep_until(start + std::min<int64>(time_allowed(), USECS_PER_SEC));
    }
}

// These transactions are long, so they do not lock the table.
void Attempt::build_indexes()
{
    if (is_given_up_)
        return;
    report_phase(Phase::building_indexes);
    catch_up(); // which costs less while there are none
    if (!is_given_up_)
        in_transaction([&] { with_new_snapshot([&] { vacuum_copy(copy_); }); });
    for (Oid index = InvalidOid; !is_given_up_;) {
        index = InvalidOid;
        step([&](Relation /*table*/, Relation copy) {
            mirror_->history.note_index_build(copy);
            const List* indexes = indexes_of(request_.table);
            for (int i = 0; i < list_length(indexes) && !OidIsValid(index); ++i)
                if (const Oid original = list_nth_oid(indexes, i);
                    is_maintained(original) && !is_maintained(copy_of(original)))
                    index = copy_of(original);
        });
        if (!OidIsValid(index))
            return;
        in_transaction([&] { empty_index(index); });
        in_transaction([&] { with_new_snapshot([&] { build_index(copy_, index); }); });
    }
}

Attempt::Round Attempt::catch_up()
{
    Round round = start_round();
    while (!round.is_over() && !is_given_up_)
        step([&](Relation table, Relation copy) {
            const TimestampTz deadline = now() + step_time;
            advance(round, table, copy, [&] { return now() < deadline; });
        });
    return round;
}

void Attempt::catch_up_and_swap()
{
    TimestampTz patience = shortest_stall;
    TimestampTz allowance = shortest_stall;
    TimestampTz next_try = 0;
    TimestampTz last_duration = DT_NOEND;
    report_phase(Phase::catching_up);
    while (!is_given_up_ && !is_swapped_) {
        const TimestampTz start = now();
        const Round round = catch_up();
        const TimestampTz duration = now() - start;
        const bool is_gaining = duration < std::exchange(last_duration, duration);
        if (is_given_up_)
            return;
        if (is_logged_ && duration > allowance) {
            report_phase(Phase::catching_up);
            if (!is_gaining)
                allowance = std::min(allowance + shortest_stall / 4, longest_stall);
            // The rest belong to open transactions, and a haste would only read them more often.
            if (round.changed < round.visited / 10 && !round.is_full)
                jobs::sleep_until(now() + std::min<int64>(duration, USECS_PER_SEC));
        } else if (now() < next_try || has_blockers()) {
            jobs::sleep_until(now() + (is_logged_ ? shortest_stall / 2 : 4 * duration));
        } else {
            try_swap(patience, allowance);
            next_try = now() + pause_per_stall * patience;
            patience = std::min(2 * patience, longest_stall);
        }
    }
}

// The table comes last, so that nobody waits for us while we wait for the others.
bool Attempt::lock_for_swap(TimestampTz patience)
{
    const auto lock_others = [&] {
        lock_queue();
        table_close(keys::open_key_store(keys::lock_to_add_keys), NoLock);
        lock_parts(copy_);
    };
    return try_with_patience(patience, lock_others) &&
           try_with_patience(patience, [&] { lock_parts(request_.table); });
}

void Attempt::try_swap(TimestampTz patience, TimestampTz allowance)
{
    // A standby may pause at this record, and had better do so before it has locked the table.
    step([&](Relation table, Relation /*copy*/) { mirror_->history.tell_standbys(table); });
    if (is_given_up_)
        return;
    in_transaction([&] {
        if (!lock_for_swap(patience)) {
            report_phase(Phase::waiting_for_lock);
            note_blockers();
            return;
        }
        bool is_equal = false;
        const auto last_round = [&](Relation table, Relation copy) {
            check_convertible(table, request_.target);
            const TimestampTz deadline = is_logged_ ? now() + allowance : DT_NOEND;
            Round round = start_round();
            advance(round, table, copy, [&] { return now() < deadline; });
            has_missed_changes_ |= round.is_full && !round.is_over();
            is_equal = round.is_over() && !round.has_pending;
            mirror_->history.tell_standbys(table);
        };
        // For a transaction id that is later than those of all writers.
        try_in_subtransaction([&] { use_if_unchanged(last_round); }, [](int) { return false; });
        is_swapped_ = is_equal && try_with_patience(patience, [&] {
                          with_new_snapshot([&] { swap_with_copy(request_.table); });
                      });
    });
}

void Attempt::note_blockers()
{
    blocker_count_ = 0;
    const List* parts = parts_of(request_.table);
    for (int i = 0; i < list_length(parts); ++i) {
        LOCKTAG tag;
        SET_LOCKTAG_RELATION(tag, MyDatabaseId, list_nth_oid(parts, i));
        int count = 0;
        const VirtualTransactionId* holders = GetLockConflicts(&tag, AccessExclusiveLock, &count);
        for (int j = 0; j < count && blocker_count_ < blockers_.size(); ++j)
            blockers_[blocker_count_++] = holders[j];
    }
}

// While one is left, another try would only keep others waiting.
bool Attempt::has_blockers()
{
    in_transaction([&] {
        while (blocker_count_ > 0 && VirtualXactLock(blockers_[blocker_count_ - 1], /*wait=*/false))
            --blocker_count_;
    });
    return blocker_count_ > 0;
}

} // namespace tde::conversion
