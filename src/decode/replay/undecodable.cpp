#include "tdeoutput/decode/replay/undecodable.hpp"

#include "tdeoutput/decode/replay/prepared.hpp"
#include "tdeoutput/decode/replay/skip_requests.hpp"
#include "tdeoutput/decode/settings.hpp"
#include "tdeoutput/pg/errors.hpp"

namespace tde::decode {
namespace {

const char* slot_name(const Stream& stream)
{
    return NameStr(stream.context->slot->data.name);
}

const char* describe_row(const RowChange& change)
{
    return psprintf("a row of table \"%s\" at %X/%X", pg::qualified_name(change.relation),
                    LSN_FORMAT_ARGS(change.queued->lsn));
}

// The call names the table by its OID, since it may be gone.
[[noreturn]] void stop(const RowChange& change, const Obstacle& obstacle)
{
    Stream& stream = change.stream;
    note_error(stream.stats, obstacle.sqlstate,
               psprintf("%s: %s", obstacle.message, obstacle.detail));
    ereport(ERROR, errcode(obstacle.sqlstate), errmsg("%s", obstacle.message),
            errdetail("%s", obstacle.detail),
            errhint("%s Slot \"%s\" stays where it is. To give up such rows of this table and "
                    "transaction, run in its database, with extension tdeoutput: "
                    "SELECT tdeoutput.skip_undecodable('%s', '%u', xid => '%u');",
                    obstacle.remedy, slot_name(stream), slot_name(stream),
                    RelationGetRelid(change.relation), top_transaction_of(*change.queued).xid));
    pg_unreachable();
}

} // namespace

void stop_or_skip(const RowChange& change, const Obstacle& obstacle)
{
    stop_if_rolled_back(); // which takes its keys along
    Stream& stream = change.stream;
    const bool is_allowed = obstacle.is_permanent && settings::on_undecodable == settings::skip_row;
    if (!is_allowed && !is_skip_requested(slot_name(stream), change.relation, *change.queued))
        stop(change, obstacle);

    const char* message = psprintf("skipped %s: %s", describe_row(change), obstacle.cause);
    note_error(stream.stats, obstacle.sqlstate, psprintf("%s: %s", message, obstacle.detail));
    stream.stats.count(SlotStats::skipped_rows);
    ereport(WARNING, errcode(obstacle.sqlstate), errmsg("%s", message),
            errdetail("%s", obstacle.detail),
            errhint("The consumer of slot \"%s\" lacks this change, as %s.", slot_name(stream),
                    is_allowed ? "tdeoutput.on_undecodable allows"
                               : "tdeoutput.skip_undecodable() asked"));
}

void stop_or_skip(const RowChange& change)
{
    const Failure& failure = change.stream.failure;
    const char* what = psprintf("could not decode %s", describe_row(change));
    if (failure.cause == Cause::cancelled)
        pg::raise(failure, what);
    const char* cause = pg::describe(failure.cause);
    stop_or_skip(change, {pg::sqlstate_of(failure.cause), psprintf("%s: %s", what, cause), cause,
                          failure.detail.data(), pg::usual_remedy(failure.cause),
                          row_is_lost(failure.cause)});
}

} // namespace tde::decode
