#include "tdeoutput/conversion/job.hpp"

#include "tdeoutput/conversion/attempt.hpp"
#include "tdeoutput/conversion/status.hpp"
#include "tdeoutput/conversion/transactions.hpp"
#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/rekeying/errors.hpp"

namespace tde::conversion {
namespace {

using jobs::Pace;

void start_converter(Oid first_table)
{
    BackgroundWorker worker =
        jobs::describe_worker("tde_heap converter", "tde_heap_converter_main");
    worker.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId);
    constexpr const char* lack = "conversion waits for a background worker slot";
    if (!RegisterDynamicBackgroundWorker(&worker, nullptr) &&
        rekeying::note_error(first_table, lack))
        ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg("%s", lack),
                errhint("Raise max_worker_processes. tde_heap needs three while it converts."));
}

// A converter asks for a visit when it ends.
Pace see_to_converter()
{
    const Oid queue = queue_oid();
    if (!OidIsValid(queue))
        return Pace::absent;
    if (!ConditionalLockRelationOid(queue, AccessShareLock))
        return Pace::waiting;
    const Status status = read_status();
    const std::span<Request> requests = read_requests();
    if (requests.empty() || status.database == MyDatabaseId)
        return Pace::finished;
    const Request& first = *std::ranges::min_element(requests, {}, &Request::retry_at);
    if (status.pid == 0 && first.retry_at <= GetCurrentTimestamp())
        start_converter(first.table);
    return Pace::stuck;
}

} // namespace

constexpr jobs::Job job{"starting conversions", jobs::Occasion::work, [](TimestampTz /*deadline*/) {
                            jobs::Progress progress;
                            in_transaction([&] { progress.pace = see_to_converter(); });
                            return progress;
                        }};

void define_settings()
{
    pg::define_rate("tde_heap.conversion_rate",
                    "How much of a table is copied in a second, to encrypt or decrypt it.",
                    &conversion_rate);
}

} // namespace tde::conversion
