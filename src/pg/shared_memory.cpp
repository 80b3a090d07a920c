#include "tdeoutput/pg/shared_memory.hpp"

extern "C" {
#include "storage/shmem.h"
}

namespace tde::pg {

void attach(const SharedArea& area)
{
    const Size size = area.size();
    bool exists = false;
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    void* memory = ShmemInitStruct(area.name, size, &exists);
    area.adopt(memory);
    if (!exists)
        memset(memory, 0, size);
    if (!exists && area.initialize != nullptr)
        area.initialize();
    LWLockRelease(AddinShmemInitLock);
}

} // namespace tde::pg
