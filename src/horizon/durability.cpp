#include "tdeoutput/horizon/durability.hpp"

#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/pg/nap.hpp"

extern "C" {
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
}

namespace tde::horizon {
namespace {

constexpr int seconds_for_standbys = 5;
constexpr long poll_ms = 20;

// The insert position itself may lie behind a page's header, where no record ends.
XLogRecPtr flush_all_wal()
{
    char nothing = 0;
    XLogBeginInsert();
    XLogRegisterData(&nothing, sizeof nothing);
    const XLogRecPtr end = XLogInsert(RM_XLOG_ID, XLOG_NOOP);
    XLogFlush(end);
    return end;
}

// A copier of WAL is never promoted, and may flush only whole segments.
const char* find_one_before(XLogRecPtr position)
{
    const std::span<Sender> senders = list_senders();
    for (const Sender& sender : senders)
        if (sender.may_be_standby() && sender.flushed < position)
            return psprintf("Standby \"%s\"", name_client_of(sender.pid).data());
    const auto is_away = [&](int pid) {
        return std::ranges::count(senders, pid, &Sender::pid) == 0;
    };
    for (const SlotState& slot : list_slots())
        if ((slot.is_lasting_link || slot.is_broken_link) && is_away(slot.pid))
            return psprintf("The standby of physical slot \"%s\"", NameStr(slot.name));
    for (const Standby& standby : read_roster())
        if (standby.link == Standby::Link::no_slot && is_away(standby.pid))
            return psprintf("Standby \"%s\", which is not connected,", standby.name.data());
    return nullptr;
}

} // namespace

const char* spread_commits()
{
    const XLogRecPtr end = flush_all_wal();
    const TimestampTz deadline = GetCurrentTimestamp() + seconds_for_standbys * USECS_PER_SEC;
    const char* laggard = nullptr;
    while ((laggard = find_one_before(end)) != nullptr && GetCurrentTimestamp() < deadline) {
        pg::nap(poll_ms);
    }
    return laggard;
}

} // namespace tde::horizon
