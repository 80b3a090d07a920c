#include "tdeoutput/pg/shared_memory.hpp"

extern "C" {
#include "storage/shmem.h"
}

namespace tde::pg {
namespace {

constexpr int max_slots_without_preload = 32;

struct Fixed {
    SharedKeys keys;
    WorkBoard board;
};

Fixed* fixed = nullptr;
PreloadedMemory* preloaded = nullptr;
std::span<SlotStats> stats;

Size size_for(int slot_count)
{
    return MAXALIGN(sizeof(Fixed)) + slot_count * sizeof(SlotStats);
}

} // namespace

void request_shared_memory()
{
    RequestAddinShmemSpace(size_for(max_replication_slots));
    RequestAddinShmemSpace(sizeof(PreloadedMemory));
}

void attach_shared_memory(bool is_preloaded)
{
    const int slot_count = is_preloaded
                               ? max_replication_slots
                               : std::min(max_replication_slots, max_slots_without_preload);
    bool exists = false;
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    // The name changes with the layout, since a new library may be loaded without a restart.
    auto* memory =
        static_cast<char*>(ShmemInitStruct("tdeoutput 2", size_for(slot_count), &exists));
    fixed = reinterpret_cast<Fixed*>(memory);
    stats = {reinterpret_cast<SlotStats*>(memory + size_for(0)),
             static_cast<std::size_t>(slot_count)};
    if (!exists) {
        memset(memory, 0, size_for(slot_count));
        SpinLockInit(&fixed->board.lock);
        for (SlotStats& slot : stats)
            SpinLockInit(&slot.lock);
    }
    if (is_preloaded)
        preloaded = static_cast<PreloadedMemory*>(
            ShmemInitStruct("tde_heap workers", sizeof(PreloadedMemory), &exists));
    LWLockRelease(AddinShmemInitLock);
    if (is_preloaded && !exists) {
        new (preloaded) PreloadedMemory();
        SpinLockInit(&preloaded->roster.lock);
        load_roster();
    }
}

SharedKeys& shared_keys() noexcept
{
    return fixed->keys;
}

WorkBoard& work_board() noexcept
{
    return fixed->board;
}

PreloadedMemory* preloaded_memory() noexcept
{
    return preloaded;
}

std::span<SlotStats> all_slot_stats() noexcept
{
    return stats;
}

} // namespace tde::pg
