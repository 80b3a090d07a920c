#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "storage/ipc.h"
}

namespace tde::pg {
namespace {

dlist_head live_objects = DLIST_STATIC_INIT(live_objects);
int exit_hook_process = 0;

void release(void* argument)
{
    auto* ownership = static_cast<Ownership*>(argument);
    if (ownership->object == nullptr)
        return;
    dlist_delete(&ownership->link);
    ownership->destroy(std::exchange(ownership->object, nullptr));
}

void release_all(int /*code*/, Datum /*argument*/)
{
    while (!dlist_is_empty(&live_objects))
        release(dlist_head_element(Ownership, link, &live_objects));
}

} // namespace

void adopt(MemoryContext owner, Ownership* ownership)
{
    ownership->on_reset.func = release;
    ownership->on_reset.arg = ownership;
    MemoryContextRegisterResetCallback(owner, &ownership->on_reset);
    dlist_push_head(&live_objects, &ownership->link);
    if (exit_hook_process != MyProcPid) {
        on_proc_exit(release_all, 0);
        exit_hook_process = MyProcPid;
    }
}

} // namespace tde::pg
