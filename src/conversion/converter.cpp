// The worker that goes through a database's queue.

#include "tdeoutput/conversion/attempt.hpp"
#include "tdeoutput/conversion/copy.hpp"
#include "tdeoutput/conversion/status.hpp"
#include "tdeoutput/conversion/transactions.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/rekeying/errors.hpp"
#include "tdeoutput/statistics/plain_past.hpp"
#include "tdeoutput/statistics/scrub.hpp"

extern "C" {
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"

PGDLLEXPORT void tde_heap_converter_main(Datum argument);
}

namespace tde::conversion {
namespace {

constexpr TimestampTz second = USECS_PER_SEC;
constexpr TimestampTz tidying_interval = 10 * second;
constexpr int rest_per_tidying_time = 100;
constexpr int32 large_table_blocks = 1024;

// With so short a deadlock_timeout, autovacuum gives way to us, and in a deadlock we do.
void override_settings()
{
    for (const auto& [name, value] : {std::pair{"lock_timeout", "0"},
                                      {"deadlock_timeout", "10ms"},
                                      {"log_lock_waits", "off"},
                                      {"temp_file_limit", "-1"},
                                      {"transaction_timeout", "0"}})
        if (GetConfigOption(name, /*missing_ok=*/true, false) != nullptr)
            SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

// Tries a few times to get the transaction's locks without keeping others waiting.
template <typename Body>
bool try_politely(const Body& body)
{
    for (TimestampTz pause = 250 * millisecond; pause <= 2 * second; pause *= 2) {
        look_around();
        bool is_done = false;
        in_transaction([&] {
            is_done = try_with_patience(50 * millisecond, [&] { with_new_snapshot(body); });
        });
        if (is_done)
            return true;
        jobs::sleep_until(GetCurrentTimestamp() + pause);
    }
    return false;
}

template <typename Body>
void insist(const Body& body)
{
    while (!try_politely(body)) {
    }
}

// In the caller's memory context.
std::span<Request> due_requests()
{
    MemoryContext memory = CurrentMemoryContext;
    std::span<Request> requests;
    in_transaction([&] {
        MemoryContextSwitchTo(memory);
        if (OidIsValid(queue_oid()))
            requests = read_requests();
    });
    const auto later = std::ranges::remove_if(
        requests, [](const Request& request) { return request.retry_at > GetCurrentTimestamp(); });
    return requests.first(requests.size() - later.size());
}

// A failure may come at the end of hours of copying, so the pause grows with the effort.
void postpone(const Request& failed, TimestampTz effort)
{
    insist([&] {
        lock_queue();
        for (Request& request : read_requests(failed.table)) {
            if (request.target != failed.target)
                continue;
            remove_request(request);
            request.retry_at = GetCurrentTimestamp() +
                               (std::max(effort, second) << std::min(++request.failures, 6));
            add_request(request);
        }
    });
}

// Ends the requests that are met. Statistics are scrubbed once for all of them. If a lock is
// not to be had, they stay for the next time.
void tidy_up()
{
    try_politely([] {
        lock_queue();
        bool has_encrypted = false;
        for (const Request& request : read_requests()) {
            if (!is_met(request))
                continue;
            drop_copy_of(request.table);
            remove_request(request);
            rekeying::forget_error(request.table);
            has_encrypted |= request.target == Target::encrypted;
        }
        if (has_encrypted && statistics::catalogs_may_hold_values())
            statistics::scrub();
    });
}

// Its error is shown with the first of the requests that it keeps in the queue.
void try_tidying()
{
    MemoryContext memory = CurrentMemoryContext;
    const std::span<Request> due = due_requests();
    std::span<Request> met;
    in_transaction(
        [&] { met = due.first(due.size() - std::ranges::partition(due, is_met).size()); });
    if (!met.empty() && !rekeying::try_work(met.front().table, tidy_up))
        for (const Request& request : met)
            postpone(request, 0);
    MemoryContextSwitchTo(memory);
}

void convert(const Request& request)
{
    MemoryContext outer = CurrentMemoryContext;
    MemoryContext memory =
        AllocSetContextCreate(outer, "tde_heap conversion", ALLOCSET_DEFAULT_SIZES);
    MemoryContextSwitchTo(memory);
    auto* attempt = new (palloc(sizeof(Attempt))) Attempt(request);
    const TimestampTz start = GetCurrentTimestamp();
    report_table(request.table);
    keys::record_on_behalf_of(request.asked_by);
    bool is_converted = false;
    const bool has_failed =
        !rekeying::try_work(request.table, [&] { is_converted = attempt->run(); });
    keys::record_on_behalf_of(InvalidOid);
    report_table(InvalidOid);
    attempt->close();
    MemoryContextSwitchTo(outer);
    MemoryContextDelete(memory);

    if (!is_converted)
        insist([&] { drop_copy_of(request.table); });
    if (has_failed)
        postpone(request, GetCurrentTimestamp() - start);
}

// Scrubbing keeps all planning waiting, so the longer it takes, the rarer it is.
void work_through(std::span<const Request> requests)
{
    TimestampTz last_tidying = GetCurrentTimestamp();
    TimestampTz rest = 0;
    for (const Request& request : requests) {
        bool is_due = false;
        bool is_large = false;
        in_transaction([&] {
            is_due = !is_met(request);
            is_large = pg::class_row(request.table).value_or(FormData_pg_class{}).relpages >
                       large_table_blocks;
        });
        if (!is_due)
            continue;
        if (const TimestampTz start = GetCurrentTimestamp();
            start >= last_tidying + rest + (is_large ? 0 : tidying_interval)) {
            try_tidying();
            last_tidying = GetCurrentTimestamp();
            rest = rest_per_tidying_time * (last_tidying - start);
        }
        convert(request);
    }
    try_tidying();
}

} // namespace
} // namespace tde::conversion

void tde_heap_converter_main(Datum argument)
{
    using namespace tde;
    using namespace tde::conversion;
    pqsignal(SIGTERM, die);
    pqsignal(SIGHUP, SignalHandlerForConfigReload);
    BackgroundWorkerUnblockSignals();
    if (!try_become_converter(DatumGetObjectId(argument)))
        return;
    before_shmem_exit(
        [](int, Datum) {
            resign_as_converter();
            if (OidIsValid(MyDatabaseId))
                jobs::request_worker();
        },
        0);
    jobs::connect_to(DatumGetObjectId(argument));
    in_transaction(override_settings);
    keys::record_on_behalf_of(InvalidOid);

    MemoryContext memory =
        AllocSetContextCreate(TopMemoryContext, "tde_heap converter", ALLOCSET_DEFAULT_SIZES);
    for (;; MemoryContextReset(memory)) {
        MemoryContextSwitchTo(memory);
        const std::span<Request> requests = due_requests();
        if (requests.empty())
            return;
        work_through(requests);
    }
}
