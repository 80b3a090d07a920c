#include "tdeoutput/horizon/siblings.hpp"

#include "tdeoutput/horizon/standbys.hpp"
#include "tdeoutput/pg/own_messages.hpp"

extern "C" {
#include "access/xlogrecovery.h"
#include "utils/guc.h"
}

namespace tde::horizon {
namespace {

constexpr const char* prefix = "tde_heap standbys";

void note_announcement(ConstBytes message)
{
    Roster& roster = *shared_roster;
    if (!roster.began_as_standby || message.size() >= sizeof(SiblingList))
        return;
    SiblingList list{};
    std::ranges::copy(text_of(message), list.begin());
    SpinLockAcquire(&roster.lock);
    roster.announced = list;
    SpinLockRelease(&roster.lock);
}

// As the walreceiver chooses it. A name that is misread only makes for a longer wait.
std::string_view own_application_name()
{
    constexpr std::string_view keyword = " application_name=";
    std::string_view rest = psprintf(" %s", PrimaryConnInfo);
    const std::size_t start = rest.rfind(keyword);
    if (start == std::string_view::npos)
        return *cluster_name != '\0' ? cluster_name : "walreceiver";
    rest.remove_prefix(start + keyword.size());
    const bool is_quoted = rest.starts_with('\'');
    rest.remove_prefix(is_quoted ? 1 : 0);
    return rest.substr(0, rest.find(is_quoted ? '\'' : ' '));
}

} // namespace

void listen_for_siblings()
{
    pg::on_replay_of(prefix, note_announcement);
}

void announce_siblings(const char* list)
{
    XLogFlush(pg::log_own_message(pg::Reader::standby, prefix, {bytes_of(list)}));
}

std::optional<SiblingList> take_announced_siblings()
{
    Roster& roster = *shared_roster;
    SpinLockAcquire(&roster.lock);
    const std::optional<SiblingList> list = std::exchange(roster.announced, std::nullopt);
    SpinLockRelease(&roster.lock);
    return list;
}

bool may_be_own_name(std::string_view client_name)
{
    return (*PrimarySlotName != '\0' && client_name == PrimarySlotName) ||
           client_name.substr(0, client_name.rfind(" at ")) == own_application_name();
}

} // namespace tde::horizon
