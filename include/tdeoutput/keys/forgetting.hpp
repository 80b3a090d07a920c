// tde_heap.forget_keys(). It raises a flag for each process of the database, which that tests
// before each use of a key. So nobody waits for anybody, and nobody goes on with a key. It also
// rouses the processes, and each wipes its keys at the next point where none can be in use: when it
// takes in invalidations, as an idle session does at once, or in a walsender's loop.
#pragma once

#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::keys {

extern const pg::SharedArea forgetting_area;

// This process's, once it has called listen_for_forgetting().
inline std::atomic<bool>* forgetting_flag = nullptr;

inline bool must_forget() noexcept
{
    return forgetting_flag != nullptr && forgetting_flag->load();
}

// Before a key is unwrapped. `heed` is called with the next invalidations after a flag is raised.
void listen_for_forgetting(void (*heed)());

} // namespace tde::keys
