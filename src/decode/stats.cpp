#include "tdeoutput/decode/stats.hpp"

#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/preload.hpp"

extern "C" {
#include "utils/timestamp.h"
}

namespace tde::decode {
namespace {

std::span<SlotStats> shared_stats;

std::size_t slot_count()
{
    constexpr int most_without_preload = 32;
    return pg::is_preloaded ? max_replication_slots
                            : std::min(max_replication_slots, most_without_preload);
}

} // namespace

constexpr pg::SharedArea stats_area{
    .name = "tdeoutput stats 1",
    .size = [] { return std::max<Size>(slot_count(), 1) * sizeof(SlotStats); },
    .adopt = [](void* memory) { shared_stats = {static_cast<SlotStats*>(memory), slot_count()}; },
    .initialize =
        [] {
            for (SlotStats& slot : shared_stats)
                SpinLockInit(&slot.lock);
        }};

std::span<SlotStats> all_slot_stats() noexcept
{
    return shared_stats;
}

SlotStats& claim_stats(const ReplicationSlot* slot)
{
    const auto index = static_cast<std::size_t>(slot - ReplicationSlotCtl->replication_slots);
    if (index >= all_slot_stats().size()) {
        static SlotStats unseen{};
        SpinLockInit(&unseen.lock);
        return unseen;
    }
    SlotStats& stats = all_slot_stats()[index];
    // A slot that is being made has no position yet, and none ever goes back.
    const XLogRecPtr confirmed = slot->data.confirmed_flush;
    const bool is_new = strcmp(NameStr(stats.notes.slot_name), NameStr(slot->data.name)) != 0 ||
                        confirmed == InvalidXLogRecPtr ||
                        confirmed < stats.notes.confirmed_at_start;
    if (is_new)
        reset_stats(stats);
    SpinLockAcquire(&stats.lock);
    stats.notes.slot_name = slot->data.name;
    stats.notes.confirmed_at_start = confirmed;
    if (is_new)
        stats.notes.reset_time = 0;
    SpinLockRelease(&stats.lock);
    return stats;
}

void note_error(SlotStats& stats, int sqlstate, const char* message)
{
    decltype(stats.notes.error) text{};
    pg::copy_clipped(message, text);
    const TimestampTz now = GetCurrentTimestamp();
    SpinLockAcquire(&stats.lock);
    stats.notes.error = text;
    stats.notes.error_sqlstate = sqlstate;
    stats.notes.error_time = now;
    SpinLockRelease(&stats.lock);
}

void reset_stats(SlotStats& stats)
{
    const TimestampTz now = GetCurrentTimestamp();
    SpinLockAcquire(&stats.lock);
    std::ranges::copy(stats.totals, stats.notes.baseline.begin());
    stats.notes.reset_time = now;
    stats.notes.error_time = 0;
    SpinLockRelease(&stats.lock);
}

} // namespace tde::decode
