#include "tdeoutput/rekeying/errors.hpp"

#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "storage/spin.h"
}

namespace tde::rekeying {
namespace {

struct Trouble {
    KeyId key_id;
    Oid database;
    TimestampTz time;
    std::array<char, 500> message;
};

struct Troubles {
    slock_t lock;
    std::array<Trouble, 128> entries;
}* shared = nullptr;

// Stands for the keys that find no room.
constexpr KeyId other_keys = PG_UINT64_MAX;

// `use` gets the key's entry or, if it has none, the oldest.
template <typename Use>
void with_entry(KeyId key, const Use& use)
{
    if (shared == nullptr)
        return;
    auto& troubles = shared->entries;
    SpinLockAcquire(&shared->lock);
    auto* entry = std::ranges::find_if(troubles, [&](const Trouble& trouble) {
        return trouble.key_id == key && trouble.database == MyDatabaseId;
    });
    const bool is_found = entry != troubles.end();
    use(is_found ? *entry : *std::ranges::min_element(troubles, {}, &Trouble::time), is_found);
    SpinLockRelease(&shared->lock);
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

constexpr pg::SharedArea errors_area{
    .name = "tde_heap re-keying errors",
    .size = [] { return sizeof(Troubles); },
    .adopt = [](void* memory) { shared = static_cast<Troubles*>(memory); },
    .initialize = [] { SpinLockInit(&shared->lock); }};

const char* last_error_of(KeyId key)
{
    std::optional<Trouble> trouble = trouble_of(all_keys);
    if (!trouble)
        trouble = trouble_of(key);
    return trouble ? pstrdup(trouble->message.data()) : nullptr;
}

// A table's error never pushes out one that is still retried, or each would be news every time.
bool note_error(KeyId key, const char* message)
{
    constexpr TimestampTz abandoned_after = 5 * USECS_PER_MINUTE;
    Trouble trouble{key, MyDatabaseId, GetCurrentTimestamp(), {}};
    pg::copy_clipped(message, trouble.message);
    bool has_room = false;
    bool is_news = false;
    with_entry(key, [&](Trouble& entry, bool is_found) {
        has_room = is_found || key == all_keys || trouble.time - entry.time >= abandoned_after;
        is_news = !is_found || entry.message != trouble.message;
        if (has_room)
            entry = trouble;
    });
    if (!has_room)
        with_entry(other_keys, [&](Trouble& entry, bool is_found) {
            is_news = !is_found;
            entry = {other_keys, MyDatabaseId, trouble.time, {}};
        });
    return is_news;
}

void survive_error(KeyId key)
{
    HOLD_INTERRUPTS();
    MemoryContextSwitchTo(TopMemoryContext);
    ErrorData* error = CopyErrorData();
    if (note_error(key, error->detail != nullptr ? psprintf("%s. %s", error->message, error->detail)
                                                 : error->message))
        EmitErrorReport();
    FreeErrorData(error);
    AbortOutOfAnyTransaction();
    FlushErrorState();
    RESUME_INTERRUPTS();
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

} // namespace tde::rekeying
