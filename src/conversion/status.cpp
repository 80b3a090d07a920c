#include "tdeoutput/conversion/status.hpp"

extern "C" {
#include "storage/spin.h"
}

namespace tde::conversion {
namespace {

struct SharedStatus {
    slock_t lock;
    Status status;
}* shared = nullptr;

template <typename Use>
void with_status(const Use& use)
{
    if (shared == nullptr)
        return;
    SpinLockAcquire(&shared->lock);
    use(shared->status);
    SpinLockRelease(&shared->lock);
}

} // namespace

constexpr pg::SharedArea status_area{
    .name = "tde_heap conversion",
    .size = [] { return sizeof(SharedStatus); },
    .adopt = [](void* memory) { shared = static_cast<SharedStatus*>(memory); },
    .initialize = [] { SpinLockInit(&shared->lock); }};

Status read_status()
{
    Status copy{};
    with_status([&](const Status& status) { copy = status; });
    return copy;
}

bool try_become_converter(Oid database)
{
    with_status([&](Status& status) {
        if (status.pid == 0)
            status = {MyProcPid, database, InvalidOid, Phase::copying, 0, 0};
    });
    return read_status().pid == MyProcPid;
}

void resign_as_converter()
{
    with_status([](Status& status) { status = {}; });
}

void report_table(Oid table)
{
    with_status([&](Status& status) {
        status = {status.pid, status.database, table, Phase::copying, 0, 0};
    });
}

void report_phase(Phase phase)
{
    with_status([&](Status& status) { status.phase = phase; });
    pgstat_report_activity(STATE_RUNNING, name_of(phase));
}

void report_blocks(BlockNumber done, BlockNumber total)
{
    with_status([&](Status& status) {
        status.blocks_done = done;
        status.blocks_total = total;
    });
}

const char* name_of(Phase phase)
{
    constexpr std::array names{"copying", "building indexes", "catching up", "waiting for lock"};
    return names[static_cast<std::size_t>(phase)];
}

} // namespace tde::conversion
