#include "tdeoutput/jobs/requests.hpp"

#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::pg {
namespace {

std::optional<Outcome> awaited;

void on_transaction(XactEvent event, void* /*argument*/)
{
    if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
        return;
    const std::optional<Outcome> outcome = std::exchange(awaited, std::nullopt);
    if (outcome == Outcome::any || (outcome && event == XACT_EVENT_ABORT))
        request_worker();
}

void on_subtransaction(SubXactEvent event, SubTransactionId /*id*/, SubTransactionId /*parent*/,
                       void* /*argument*/)
{
    if (event == SUBXACT_EVENT_ABORT_SUB && awaited)
        awaited = Outcome::any;
}

} // namespace

void request_worker()
{
    WorkBoard& board = work_board();
    SpinLockAcquire(&board.lock);
    const auto listed =
        std::span(board.requests).first(std::min(board.request_count, board.requests.size()));
    if (std::ranges::find(listed, MyDatabaseId) == listed.end() &&
        board.request_count++ < board.requests.size())
        board.requests[listed.size()] = MyDatabaseId;
    SpinLockRelease(&board.lock);
    wake_launcher();
}

void request_worker_after(Outcome outcome)
{
    static bool is_watching = false;
    if (!is_watching) {
        RegisterXactCallback(on_transaction, nullptr);
        RegisterSubXactCallback(on_subtransaction, nullptr);
        is_watching = true;
    }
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

} // namespace tde::pg
