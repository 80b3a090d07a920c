#include "tdeoutput/jobs/board.hpp"

namespace tde::jobs {
namespace {

WorkBoard* board = nullptr;

} // namespace

constexpr pg::SharedArea board_area{
    .name = "tde_heap work board 2",
    .size = [] { return sizeof(WorkBoard); },
    .adopt = [](void* memory) { board = static_cast<WorkBoard*>(memory); },
    .initialize = [] { SpinLockInit(&board->lock); }};

WorkBoard& work_board() noexcept
{
    return *board;
}

} // namespace tde::jobs
