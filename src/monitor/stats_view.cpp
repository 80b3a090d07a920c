// The functions behind view tdeoutput.stats.

#include "tdeoutput/decode/stats.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/result_set.hpp"

extern "C" {
#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

TDE_SQL_FUNCTION(tdeoutput_slot_stats);
TDE_SQL_FUNCTION(tdeoutput_reset_stats);
}

namespace {

using namespace tde;
using decode::SlotStats;

// Nothing unless a slot with that place in the server's array owns these counters.
std::optional<SlotStats::Notes> current_notes(std::size_t index)
{
    SlotStats& stats = decode::all_slot_stats()[index];
    SpinLockAcquire(&stats.lock);
    const SlotStats::Notes notes = stats.notes;
    SpinLockRelease(&stats.lock);

    ReplicationSlot& slot = ReplicationSlotCtl->replication_slots[index];
    LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
    SpinLockAcquire(&slot.mutex);
    const XLogRecPtr confirmed = slot.data.confirmed_flush;
    SpinLockRelease(&slot.mutex);
    // No slot goes back, so an earlier position is that of a copy which took the name.
    const bool is_current = slot.in_use && confirmed >= notes.confirmed_at_start &&
                            strcmp(NameStr(slot.data.name), NameStr(notes.slot_name)) == 0;
    LWLockRelease(ReplicationSlotControlLock);
    return is_current ? std::optional(notes) : std::nullopt;
}

// The slot's database may have another encoding than the reader's.
Datum readable_text(char* text)
{
    if (!pg_verifymbstr(text, static_cast<int>(strlen(text)), true))
        for (char* c = text; *c != '\0'; ++c)
            *c = IS_HIGHBIT_SET(*c) ? '?' : *c;
    return CStringGetTextDatum(text);
}

} // namespace

Datum tdeoutput_slot_stats(PG_FUNCTION_ARGS)
{
    const pg::ResultSet result(fcinfo);
    for (std::size_t i = 0; i < decode::all_slot_stats().size(); ++i) {
        std::optional<SlotStats::Notes> notes = current_notes(i);
        if (!notes)
            continue;
        const auto counter = [&](SlotStats::Counter which) {
            return UInt64GetDatum(decode::all_slot_stats()[i].totals[which] -
                                  notes->baseline[which]);
        };
        const auto unless_zero = [](TimestampTz time, Datum value) {
            return time != 0 ? std::optional(value) : std::nullopt;
        };
        result.add({NameGetDatum(&notes->slot_name), counter(SlotStats::rows_decrypted),
                    counter(SlotStats::bytes_decrypted), counter(SlotStats::toast_values),
                    counter(SlotStats::wal_lookups), counter(SlotStats::cache_hits),
                    counter(SlotStats::skipped_rows),
                    unless_zero(notes->error_time, readable_text(notes->error.data())),
                    unless_zero(notes->error_time,
                                CStringGetTextDatum(unpack_sql_state(notes->error_sqlstate))),
                    unless_zero(notes->error_time, TimestampTzGetDatum(notes->error_time)),
                    unless_zero(notes->reset_time, TimestampTzGetDatum(notes->reset_time))});
    }
    PG_RETURN_VOID();
}

Datum tdeoutput_reset_stats(PG_FUNCTION_ARGS)
{
    const char* name = PG_ARGISNULL(0) ? nullptr : NameStr(*PG_GETARG_NAME(0));
    if (name != nullptr && SearchNamedReplicationSlot(name, true) == nullptr)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("replication slot \"%s\" does not exist", name));
    for (std::size_t i = 0; i < decode::all_slot_stats().size(); ++i)
        if (const auto notes = current_notes(i);
            notes && (name == nullptr || strcmp(name, NameStr(notes->slot_name)) == 0))
            decode::reset_stats(decode::all_slot_stats()[i]);
    PG_RETURN_VOID();
}
