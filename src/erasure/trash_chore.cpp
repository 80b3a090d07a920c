#include "tdeoutput/erasure/trash_chore.hpp"

#include "tdeoutput/core/io/trash.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/settings.hpp"

namespace tde::erasure {
namespace {

constexpr TimestampTz steps_per_second = 10;
constexpr std::size_t most_at_once = std::size_t{64} << 20; // workers wait meanwhile

int erasure_rate = 32 << 10;

Trash* trash = nullptr;
bool is_crowded = false;
bool has_complained = false;

jobs::ChoreProgress shred_trash(TimestampTz now)
{
    if (trash == nullptr)
        trash = pg::make_owned<Trash>(TopMemoryContext, TABLESPACE_VERSION_DIRECTORY);
    const std::size_t rate = is_crowded ? 0 : static_cast<std::size_t>(erasure_rate) << 10;
    const std::size_t budget =
        rate > 0 ? std::min(most_at_once, rate / steps_per_second) : most_at_once;
    Trash::Progress progress{};
    if (Failure failure; !attempt(failure, [&] { progress = trash->shred_some(budget); }))
        progress.failure = failure;
    if (progress.failure && !std::exchange(has_complained, true))
        pg::report(WARNING, *progress.failure, "could not erase a dropped file");
    if (!progress.failure && !progress.has_written)
        has_complained = false;
    is_crowded = progress.is_crowded;
    if (!progress.has_written)
        return {};
    return {.resume_at = now + (rate > 0 && !is_crowded ? USECS_PER_SEC / steps_per_second : 1)};
}

bool has_trash_of(Oid database)
{
    bool found = false;
    pg::run_core("could not list the trash",
                 [&] { found = Trash(TABLESPACE_VERSION_DIRECTORY).has_files_of(database); });
    return found;
}

} // namespace

constexpr jobs::Chore trash_chore{shred_trash, has_trash_of};

void define_settings()
{
    pg::define_rate("tde_heap.erasure_rate", "How much of the trash is overwritten in a second.",
                    &erasure_rate);
}

void hold_files_that_recovery_resets()
{
    if (Failure failure;
        !attempt(failure, [] { hold_unlogged_indexes(TABLESPACE_VERSION_DIRECTORY); }))
        pg::report(WARNING, failure, "indexes of unlogged tables may be reset without erasure");
}

} // namespace tde::erasure
