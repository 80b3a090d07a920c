#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/shared_memory.hpp"
#include "tdeoutput/workers/rekeying.hpp"

namespace tde::workers {
namespace {

using Trouble = pg::WorkBoard::Trouble;

// `use` gets the key's entry or, if it has none, the oldest.
template <typename Use>
void with_entry(KeyId key, const Use& use)
{
    pg::WorkBoard& board = pg::work_board();
    SpinLockAcquire(&board.lock);
    auto* entry = std::ranges::find_if(board.troubles, [&](const Trouble& trouble) {
        return trouble.key_id == key && trouble.database == MyDatabaseId;
    });
    const bool is_found = entry != board.troubles.end();
    use(is_found ? *entry : *std::ranges::min_element(board.troubles, {}, &Trouble::time),
        is_found);
    SpinLockRelease(&board.lock);
}

std::optional<Trouble> trouble_of(KeyId key)
{
    std::optional<Trouble> trouble;
    with_entry(key, [&](const Trouble& entry, bool is_found) {
        if (is_found)
            trouble = entry;
    });
    return trouble;
}

} // namespace

const char* last_error_of(KeyId key)
{
    const std::optional<Trouble> trouble = trouble_of(key);
    return trouble ? pstrdup(trouble->message.data()) : nullptr;
}

void note_error(KeyId key, const char* message)
{
    Trouble trouble{key, MyDatabaseId, GetCurrentTimestamp(), {}};
    pg::copy_clipped(message, trouble.message);
    with_entry(key, [&](Trouble& entry, bool) { entry = trouble; });
}

void forget_error(KeyId key)
{
    with_entry(key, [](Trouble& entry, bool is_found) {
        if (is_found)
            entry = {};
    });
}

bool has_failed_just_now(KeyId key)
{
    constexpr int pause_ms = 2000;
    const std::optional<Trouble> trouble = trouble_of(key);
    return trouble && !TimestampDifferenceExceeds(trouble->time, GetCurrentTimestamp(), pause_ms);
}

} // namespace tde::workers
