// What the server itself forgets: a standby's horizon when the standby leaves or either side
// restarts, and that there is a standby at all. The launcher keeps this roster.
#pragma once

#include "tdeoutput/core/formats/standby_messages.hpp"
#include "tdeoutput/horizon/senders.hpp"
#include "tdeoutput/horizon/siblings.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::horizon {

struct Standby {
    using Link = StandbyLink;

    Link link = Link::unknown;
    ClientName name;
    ClientName client; // empty until it has connected
    bool has_streamed; // false for a slot that nobody is known to have used
    int pid;           // of its walsender, or 0
    WideXid horizon;   // 0 if unknown

    TimestampTz away_since;
    TimestampTz trusted_from;
    // Without feedback, the horizon follows the server's own at a distance.
    TimestampTz silent_since;
    WideXid next_horizon;

    [[nodiscard]] bool is_inherited() const
    {
        return link == Link::sibling || link == Link::unknown;
    }
    // Why its horizon is not simply what it reports. Null if it is.
    [[nodiscard]] const char* doubt() const;
};

struct Roster {
    slock_t lock;
    std::size_t count;
    std::array<Standby, 256> standbys;
    bool began_as_standby;
    std::optional<SiblingList> announced;
};

// False if no standby of this server can have a logical slot.
bool standbys_can_decode();

void define_settings();

// Only with the preload. Without it, the roster is null.
extern const pg::SharedArea roster_area;
inline Roster* shared_roster = nullptr;

// A copy, in the current memory context.
std::span<Standby> read_roster();
// For the launcher, every second.
void update_roster();

} // namespace tde::horizon
