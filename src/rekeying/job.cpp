// Shares a worker's time among the tables, and throttles it.

#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/keys/store_jobs.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/rekeying/errors.hpp"
#include "tdeoutput/rekeying/step.hpp"

namespace tde::rekeying {
namespace {

using keys::StoredKey;

constexpr int max_blocks_under_lock = 256;
constexpr int block_kb = BLCKSZ / 1024;

int rekey_rate = 16 << 10;

// One table's re-keying.
struct Task {
    Oid table;
    std::span<StoredKey> keys;
    KeyId incoming;
};

// In the current memory context. Smaller file numbers come first, so the order is stable.
std::span<Task> find_tasks()
{
    const auto inventory = keys::Inventory::take(GetLatestSnapshot());

    std::span<StoredKey> live = inventory.keys();
    live = live.first(live.size() - std::ranges::remove_if(live, [&](const StoredKey& key) {
                                        return !OidIsValid(inventory.table_of(key.record));
                                    }).size());
    const auto storage_of = [](const StoredKey& key) { return key.record.storage(); };
    std::ranges::sort(live, {}, storage_of);

    auto* tasks = pg::allocate<Task>(live.size());
    std::size_t count = 0;
    while (!live.empty()) {
        const std::span<StoredKey> group =
            std::ranges::equal_range(live, storage_of(live.front()), {}, storage_of);
        if (const StoredKey* key = incoming_key(group))
            tasks[count++] = {inventory.table_of(key->record), group, key->record.id()};
        live = live.subspan(group.size());
    }
    return {tasks, count};
}

// False if the transaction has failed.
template <typename Body>
bool try_transaction(KeyId key, const Body& body)
{
    return try_work(key, [&] {
        StartTransactionCommand();
        body();
        CommitTransactionCommand();
    });
}

// All tables share it, so one call and one error speak for all.
void require_principal_key(std::span<const Task> tasks)
{
    const Oid table = tasks.front().table;
    const char* name = tasks.size() == 1 ? get_rel_name(table) : nullptr;
    const KeyRecord& record = incoming_key(tasks.front().keys)->record;
    pg::run_core(name != nullptr ? psprintf("could not re-key table \"%s.%s\"",
                                            get_namespace_name(get_rel_namespace(table)), name)
                                 : "could not re-key this database's tables",
                 [&] { std::ignore = keys::unwrap(record); });
}

Step try_step(const Task& task, BufferAccessStrategy strategy)
{
    const int tenth_of_second = rekey_rate > 0 ? rekey_rate / block_kb / 10 : max_blocks_under_lock;
    Step step{};
    const bool has_succeeded = try_transaction(task.incoming, [&] {
        step = take_rekeying_step(task.table, task.keys,
                                  std::clamp(tenth_of_second, 1, max_blocks_under_lock), strategy);
    });
    return has_succeeded ? step : Step{Pace::stuck, 0};
}

// What this allocates goes with the process.
Pace advance_rekeyings(TimestampTz deadline)
{
    StartTransactionCommand();
    const std::optional<Pace> obstacle = keys::obstacle_to_locking_store();
    MemoryContextSwitchTo(TopMemoryContext);
    const std::span<Task> tasks = obstacle ? std::span<Task>() : find_tasks();
    BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKWRITE);
    CommitTransactionCommand();

    if (obstacle)
        return *obstacle;
    if (tasks.empty())
        forget_error(all_keys);
    else if (!try_transaction(all_keys, [&] { require_principal_key(tasks); }))
        return Pace::stuck;

    const TimestampTz start = GetCurrentTimestamp();
    int64 blocks = 0;
    Pace pace = Pace::finished;
    for (const Task& task : tasks) {
        Step step{has_failed_just_now(task.incoming) ? Pace::stuck : Pace::working, 0};
        while (step.pace == Pace::working) {
            step = try_step(task, strategy);
            blocks += step.blocks;
            if (rekey_rate > 0)
                jobs::sleep_until(start + blocks * block_kb * USECS_PER_SEC / rekey_rate);
            if (GetCurrentTimestamp() >= deadline)
                return Pace::working;
        }
        // After a re-keying, there is a key to erase, and perhaps another re-keying in the queue.
        pace = std::max(pace, step.pace == Pace::finished ? Pace::working : step.pace);
    }
    return pace;
}

} // namespace

constexpr jobs::Job job{"re-keying", jobs::Occasion::work, [](TimestampTz deadline) {
                            return jobs::Progress{advance_rekeyings(deadline)};
                        }};

void define_settings()
{
    pg::define_rate("tde_heap.rekey_rate", "How much of a table is re-keyed in a second.",
                    &rekey_rate);
}

} // namespace tde::rekeying
