#include "tdeoutput/horizon/slots.hpp"

#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::horizon {
namespace {

struct Holder {
    WideXid horizon;
    const char* kind;
    const char* name;
    const char* doubt;
    Oid database = InvalidOid; // if it matters to only one
};

// A slot comes twice if the roster remembers more than the slot itself tells. InvalidOid stands for
// all databases.
template <typename Use>
void for_each_holder(Oid database, const Use& use)
{
    const std::span<SlotState> slots = list_slots();
    const std::span<Sender> senders = list_senders();
    const std::span<Standby> roster = read_roster();
    const std::span<Standby> standbys = standbys_can_decode() ? roster : roster.first(0);

    for (const SlotState& slot : slots) {
        if (OidIsValid(database) && OidIsValid(slot.database) && slot.database != database)
            continue;
        use(Holder{slot.horizon, "slot ", NameStr(slot.name), nullptr, slot.database});
        for (const Standby& standby : standbys)
            if (standby.link == Standby::Link::slot &&
                strcmp(standby.name.data(), NameStr(slot.name)) == 0)
                use(Holder{standby.horizon, "slot ", NameStr(slot.name), standby.doubt()});
    }
    for (const Standby& standby : standbys) {
        const auto sender = std::ranges::find(senders, standby.pid, &Sender::pid);
        const WideXid reported = sender != senders.end() ? sender->horizon : no_horizon;
        if (standby.link == Standby::Link::no_slot)
            use(Holder{std::min(standby.horizon, reported), "standby ", standby.name.data(),
                       standby.doubt()});
        else if (standby.is_inherited() && !RecoveryInProgress())
            use(standby.link == Standby::Link::sibling
                    ? Holder{standby.horizon, "standby ", standby.name.data(), standby.doubt()}
                    : Holder{standby.horizon, "", "other standbys", standby.doubt()});
    }
    for (const Sender& sender : senders)
        if (std::ranges::count(standbys, sender.pid, &Standby::pid) == 0)
            use(Holder{sender.horizon, "", "a standby without a slot", nullptr});

    pfree(slots.data());
    pfree(senders.data());
    pfree(roster.data());
}

} // namespace

WideXid next_xid()
{
    return U64FromFullTransactionId(ReadNextFullTransactionId());
}

WideXid widen(TransactionId xid)
{
    const WideXid next = next_xid();
    return next - std::min<WideXid>(next, static_cast<TransactionId>(next) - xid);
}

WideXid slot_horizon(Oid database)
{
    WideXid oldest = no_horizon;
    for_each_holder(database,
                    [&](const Holder& holder) { oldest = std::min(oldest, holder.horizon); });
    return oldest;
}

SlotHorizons::SlotHorizons()
{
    auto* entries = pg::allocate<Entry>(max_replication_slots);
    std::size_t count = 0;
    for_each_holder(InvalidOid, [&](const Holder& holder) {
        if (OidIsValid(holder.database))
            entries[count++] = {holder.database, holder.horizon};
        else
            of_all_ = std::min(of_all_, holder.horizon);
    });
    of_each_ = {entries, count};
    std::ranges::sort(of_each_);
}

WideXid SlotHorizons::of(Oid database) const
{
    const auto own = std::ranges::equal_range(of_each_, database, {}, &Entry::first);
    return own.empty() ? of_all_ : std::min(of_all_, own.front().second);
}

const char* name_slots_before(Oid database, WideXid xid)
{
    StringInfoData names;
    initStringInfo(&names);
    const char* last_named = nullptr;
    for_each_holder(database, [&](const Holder& holder) {
        if (holder.horizon >= xid || std::exchange(last_named, holder.name) == holder.name)
            return;
        appendStringInfo(&names, "%s%s%s", names.len > 0 ? ", " : "", holder.kind, holder.name);
        if (holder.doubt != nullptr)
            appendStringInfo(&names, " (%s)", holder.doubt);
    });
    return names.len > 0 ? names.data : nullptr;
}

} // namespace tde::horizon
