#include "tdeoutput/horizon/standbys.hpp"

#include "tdeoutput/core/io/files.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/settings.hpp"

#include <unistd.h>

extern "C" {
#include "utils/timestamp.h"
}

namespace tde::horizon {
namespace {

using Link = Standby::Link;

int standby_timeout = SECS_PER_DAY;

// A line for each standby: its link and its name. Base backups pass over a name like this.
constexpr const char* roster_file = "pgsql_tmp_tde_heap_standbys";
constexpr std::size_t capacity = std::tuple_size_v<decltype(Roster::standbys)>;

// A standby that has restarted reports before its own standbys are back. By default they try every
// 5 seconds, and it reports every 10.
constexpr TimestampTz settling_time = 20 * USECS_PER_SEC;

Standby absentee(Link link, std::string_view name, TimestampTz now)
{
    Standby standby{};
    standby.link = link;
    name.copy(standby.name.data(), standby.name.size() - 1);
    standby.has_streamed = true;
    standby.away_since = now;
    return standby;
}

std::string text_of_roster(std::span<const Standby> standbys)
{
    std::string text;
    for (const Standby& standby : standbys)
        if (standby.has_streamed)
            text += static_cast<char>(standby.link) + std::string(standby.name.data()) + "\n";
    return text;
}

// Does nothing unless the file would change.
void save(std::span<const Standby> standbys)
{
    static bool has_complained = false;
    Failure failure;
    const bool is_saved = attempt(failure, [&] {
        static std::optional<std::string> saved;
        std::string text = text_of_roster(standbys);
        if (text == saved)
            return;
        if (!text.empty() || access(roster_file, F_OK) == 0)
            replace_file(roster_file, bytes_of(text));
        saved = std::move(text);
    });
    if (!std::exchange(has_complained, !is_saved) && !is_saved)
        pg::report(WARNING, failure, "could not note which standbys this server has");
}

// Whenever a standby has come or gone, so that each has replayed a list with itself on it.
void announce_if_changed(std::span<const Standby> standbys)
{
    static char* last = nullptr;
    StringInfoData list;
    initStringInfo(&list);
    int64 connections = 0;
    for (const Standby& standby : standbys) {
        connections += standby.pid;
        if (standby.link == Link::unknown)
            appendStringInfoString(&list, "u\n");
        else if (standby.has_streamed && standby.horizon != no_horizon)
            appendStringInfo(&list, "p%s\n",
                             (standby.client[0] != '\0' ? standby.client : standby.name).data());
    }
    const char* state = psprintf(INT64_FORMAT "%s", connections, list.data);
    if (connections == 0 || (last != nullptr && strcmp(last, state) == 0))
        return;
    announce_siblings(static_cast<std::size_t>(list.len) < sizeof(SiblingList) ? list.data : "u\n");
    if (last != nullptr)
        pfree(last);
    last = MemoryContextStrdup(TopMemoryContext, state);
}

// Works on a copy of the roster, in the current memory context.
class RollCall {
public:
    explicit RollCall(std::span<const Standby> standbys)
        : standbys_(pg::allocate<Standby>(capacity)), count_(standbys.size())
    {
        std::ranges::copy(standbys, standbys_);
    }

    [[nodiscard]] std::span<Standby> standbys() const { return {standbys_, count_}; }

    void take()
    {
        if (const std::optional<SiblingList> list = take_announced_siblings())
            replace_siblings(list->data());
        for (Standby& standby : standbys())
            if (standby.pid != 0 && std::ranges::count(senders_, standby.pid, &Sender::pid) == 0) {
                standby.pid = 0;
                standby.away_since = now_;
            }
        for (const Sender& sender : senders_)
            if (sender.client == Sender::Client::standby)
                hear(sender);
        for (const SlotState& slot : slots_)
            if (slot.is_lasting_link && slot.horizon == no_horizon)
                expect_standby_on(slot);
        for (Standby& standby : standbys())
            review_absence(standby);
        strike_off([&](const Standby& standby) { return is_gone(standby); });

        const auto last_sibling = std::ranges::find(standbys(), Link::sibling, &Standby::link);
        if (!RecoveryInProgress() &&
            std::ranges::count(standbys(), Link::sibling, &Standby::link) == 1 &&
            may_be_own_name(last_sibling->name.data()))
            strike_off([](const Standby& standby) { return standby.link == Link::sibling; });
    }

private:
    template <typename Test>
    void strike_off(const Test& test)
    {
        count_ -= std::ranges::remove_if(standbys(), test).size();
    }

    // A server that is not on the list is further down a cascade, and has siblings there.
    void replace_siblings(std::string_view list)
    {
        strike_off([](const Standby& standby) { return standby.is_inherited(); });
        bool is_listed = false;
        for_each_standby(list, [&](Link link, std::string_view name) {
            is_listed |= may_be_own_name(name);
            add(link, name);
        });
        if (!is_listed && find_absentee(Link::unknown, "") == nullptr)
            add(Link::unknown, "");
    }

    // Of namesakes that are away, the one whose place it is least harmful to take.
    [[nodiscard]] Standby* find_absentee(Link link, std::string_view name) const
    {
        Standby* found = nullptr;
        for (Standby& standby : standbys())
            if (standby.pid == 0 && standby.link == link && standby.name.data() == name &&
                (link != Link::sibling || standby.horizon == 0) &&
                (found == nullptr || standby.horizon > found->horizon))
                found = &standby;
        return found;
    }

    // Null if the roster is full. Its last place then stands for all who have none.
    Standby* add(Link link, std::string_view name)
    {
        if (count_ < capacity - 1)
            return &(standbys_[count_++] = absentee(link, name, now_));
        Standby* others = find_absentee(Link::unknown, "");
        *(others != nullptr ? others : &standbys_[count_++]) = absentee(Link::unknown, "", now_);
        return nullptr;
    }

    // `slot` is null if it has none that lasts.
    Standby* welcome(int pid, const char* slot)
    {
        const ClientName client = name_client_of(pid);
        const Link link = slot != nullptr ? Link::slot : Link::no_slot;
        const std::string_view name = slot != nullptr ? slot : client.data();
        Standby* standby = find_absentee(link, name);
        if (standby == nullptr)
            standby = add(link, name);
        else if (standby->has_streamed)
            standby->trusted_from = now_ + settling_time;
        if (standby == nullptr)
            return nullptr;
        if (standby->horizon == no_horizon) { // it was given up
            standby->horizon = 0;
            standby->silent_since = 0;
        }
        // One that has only reconnected may be the namesake of another that is still to come.
        if (standby->trusted_from == 0 && !RecoveryInProgress()) {
            Standby* sibling = find_absentee(Link::sibling, client.data());
            if (sibling == nullptr)
                sibling = find_absentee(Link::sibling, name);
            if (sibling != nullptr)
                sibling->horizon = no_horizon;
        }
        standby->client = client;
        standby->pid = pid;
        standby->has_streamed = true;
        return standby;
    }

    void hear(const Sender& sender)
    {
        const auto slot = std::ranges::find(slots_, sender.pid, &SlotState::pid);
        const bool has_slot = slot != slots_.end();
        const auto known = std::ranges::find(standbys(), sender.pid, &Standby::pid);
        Standby* standby = known != standbys().end() ? &*known : nullptr;
        if (standby == nullptr)
            standby = welcome(sender.pid,
                              has_slot && slot->is_lasting_link ? NameStr(slot->name) : nullptr);
        if (standby != nullptr)
            note_report(*standby, has_slot ? slot->horizon : sender.horizon);
    }

    void note_report(Standby& standby, WideXid reported) const
    {
        if (reported != no_horizon) {
            if (now_ >= standby.trusted_from || timeout_ == 0)
                standby.trusted_from = 0;
            standby.horizon =
                standby.trusted_from == 0 ? reported : std::min(standby.horizon, reported);
            standby.silent_since = 0;
        } else if (standby.silent_since == 0 || now_ - standby.silent_since >= timeout_) {
            if (standby.silent_since != 0)
                standby.horizon = standby.next_horizon;
            standby.next_horizon = next_xid();
            standby.silent_since = now_;
        }
    }

    // A slot's horizon is saved only at checkpoints, so one that has none may yet have a standby.
    void expect_standby_on(const SlotState& slot)
    {
        const std::string_view name = NameStr(slot.name);
        if (std::ranges::any_of(standbys(), [&](const Standby& standby) {
                return standby.link == Link::slot && standby.name.data() == name;
            }))
            return;
        if (Standby* standby = add(Link::slot, name))
            standby->has_streamed = false;
    }

    [[nodiscard]] const SlotState* slot_of(const Standby& standby) const
    {
        const auto slot = std::ranges::find_if(slots_, [&](const SlotState& candidate) {
            return strcmp(NameStr(candidate.name), standby.name.data()) == 0;
        });
        return standby.link == Link::slot && slot != slots_.end() ? &*slot : nullptr;
    }

    // pg_receivewal replays nothing, and so has no slots of its own.
    [[nodiscard]] bool only_copies_wal(const Standby& standby) const
    {
        const SlotState* slot = slot_of(standby);
        const auto sender =
            std::ranges::find(senders_, slot != nullptr ? slot->pid : 0, &Sender::pid);
        return !standby.has_streamed && sender != senders_.end() &&
               sender->client == Sender::Client::wal_copier;
    }

    void review_absence(Standby& standby) const
    {
        if (standby.is_inherited() && RecoveryInProgress())
            standby.away_since = now_;
        else if (standby.pid == 0 &&
                 (now_ - standby.away_since >= timeout_ || only_copies_wal(standby)))
            standby.horizon = no_horizon;
    }

    // A slot stays on the roster as long as it exists, or the wait for it would begin anew. Even if
    // it is invalidated, its standby may catch up from the archive.
    [[nodiscard]] bool is_gone(const Standby& standby) const
    {
        return standby.link == Link::slot ? slot_of(standby) == nullptr
                                          : standby.horizon == no_horizon;
    }

    Standby* standbys_;
    std::size_t count_;
    // In this order, a walsender that has replied has its slot.
    std::span<Sender> senders_ = list_senders();
    std::span<SlotState> slots_ = list_slots();
    TimestampTz now_ = GetCurrentTimestamp();
    TimestampTz timeout_ = standby_timeout * USECS_PER_SEC;
};

} // namespace

const char* Standby::doubt() const
{
    if (is_inherited())
        return "may follow after the promotion";
    if (pid == 0)
        return "not connected";
    if (silent_since != 0)
        return "no hot_standby_feedback";
    return trusted_from != 0 ? "just reconnected" : nullptr;
}

// A standby in a cascade needs no such wal_level of its own.
bool standbys_can_decode()
{
    return pg::has_decoding_on_standbys && (wal_level >= WAL_LEVEL_LOGICAL || RecoveryInProgress());
}

static void load_roster()
{
    Roster& roster = *new (shared_roster) Roster();
    SpinLockInit(&roster.lock);
    const TimestampTz now = GetCurrentTimestamp();
    roster.began_as_standby = access(STANDBY_SIGNAL_FILE, F_OK) == 0;
    bool may_have_others = false;
    bool knows_siblings = false;
    Failure failure;
    if (!attempt(failure, [&] {
            const Secret content =
                read_file_if_present(roster_file, sizeof roster).value_or(Secret(0));
            for_each_standby(text_of(content.bytes()), [&](Link link, std::string_view name) {
                knows_siblings |= link == Link::sibling;
                if (link != Link::unknown && roster.count < capacity - 1)
                    roster.standbys[roster.count++] = absentee(link, name, now);
                else
                    may_have_others = true;
            });
        })) {
        pg::report(WARNING, failure, "could not read which standbys this server had");
        may_have_others = true;
    }
    may_have_others |= roster.began_as_standby && !knows_siblings;
    if (!may_have_others || !pg::has_decoding_on_standbys)
        return;
    roster.standbys[roster.count++] = absentee(Link::unknown, "", now);
    // At once, since a standby may become a primary before any launcher has run.
    if (!attempt(failure, [&] {
            replace_file(roster_file,
                         bytes_of(text_of_roster(std::span(roster.standbys).first(roster.count))));
        }))
        pg::report(WARNING, failure, "could not note which standbys this server has");
}

constexpr pg::SharedArea roster_area{
    .name = "tde_heap standbys",
    .size = [] { return sizeof(Roster); },
    .adopt = [](void* memory) { shared_roster = static_cast<Roster*>(memory); },
    .initialize = load_roster};

void define_settings()
{
    DefineCustomIntVariable(
        "tde_heap.standby_timeout", "How long keys are kept for a standby whose needs are unknown.",
        "After that, a logical slot on that standby may lose rows.", &standby_timeout,
        standby_timeout, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_S, nullptr, nullptr, nullptr);
}

std::span<Standby> read_roster()
{
    auto* copy = static_cast<Standby*>(palloc(sizeof(Roster::standbys)));
    if (shared_roster == nullptr)
        return {copy, 0};
    Roster& roster = *shared_roster;
    SpinLockAcquire(&roster.lock);
    const std::size_t count = roster.count;
    std::copy_n(roster.standbys.begin(), count, copy);
    SpinLockRelease(&roster.lock);
    return {copy, count};
}

void update_roster()
{
    RollCall call(read_roster());
    call.take();
    const std::span<Standby> standbys = call.standbys();
    Roster& roster = *shared_roster;
    SpinLockAcquire(&roster.lock);
    roster.count = standbys.size();
    std::ranges::copy(standbys, roster.standbys.begin());
    SpinLockRelease(&roster.lock);
    save(standbys);
    if (!RecoveryInProgress() && standbys_can_decode())
        announce_if_changed(standbys);
}

} // namespace tde::horizon
