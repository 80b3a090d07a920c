// What sessions and the launcher tell each other.
#pragma once

#include "tdeoutput/pg/shared_memory.hpp"

extern "C" {
#include "storage/latch.h"
#include "storage/spin.h"
}

namespace tde::jobs {

struct WorkBoard {
    slock_t lock; // guards the rest
    Latch* launcher;
    // Databases that ask for a worker. A count beyond the array's size stands for all.
    std::size_t request_count;
    std::array<Oid, 256> requests;
    bool is_polling; // the launcher will soon look at the requests without being woken
    bool lacks_worker_slot;
};

extern const pg::SharedArea board_area;

WorkBoard& work_board() noexcept;

} // namespace tde::jobs
