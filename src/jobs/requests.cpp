#include "tdeoutput/jobs/requests.hpp"

#include "tdeoutput/jobs/board.hpp"

namespace tde::jobs {
namespace {

std::optional<Outcome> awaited;

} // namespace

void send_requests(XactEvent event)
{
    if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
        return;
    const std::optional<Outcome> outcome = std::exchange(awaited, std::nullopt);
    if (outcome == Outcome::any || (outcome && event == XACT_EVENT_ABORT))
        request_worker();
}

void note_rolled_back_savepoint()
{
    if (awaited)
        awaited = Outcome::any;
}

void request_worker()
{
    WorkBoard& board = work_board();
    SpinLockAcquire(&board.lock);
    const auto listed =
        std::span(board.requests).first(std::min(board.request_count, board.requests.size()));
    if (std::ranges::find(listed, MyDatabaseId) == listed.end() &&
        board.request_count++ < board.requests.size())
        board.requests[listed.size()] = MyDatabaseId;
    const bool is_polling = board.is_polling;
    SpinLockRelease(&board.lock);
    if (!is_polling)
        wake_launcher();
}

void request_worker_after(Outcome outcome)
{
    awaited = std::max(awaited.value_or(outcome), outcome);
}

void wake_launcher()
{
    WorkBoard& board = work_board();
    SpinLockAcquire(&board.lock);
    Latch* launcher = board.launcher;
    SpinLockRelease(&board.lock);
    if (launcher != nullptr)
        SetLatch(launcher);
}

bool lacks_workers()
{
    WorkBoard& board = work_board();
    SpinLockAcquire(&board.lock);
    const bool is_lacking = board.launcher == nullptr || board.lacks_worker_slot;
    SpinLockRelease(&board.lock);
    return is_lacking && !RecoveryInProgress();
}

} // namespace tde::jobs
