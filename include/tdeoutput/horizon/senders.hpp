// The server's replication slots and physical walsenders, as they are at this moment.
#pragma once

#include "tdeoutput/horizon/slots.hpp"

extern "C" {
#include "storage/spin.h"
}

namespace tde::horizon {

struct SlotState {
    NameData name;
    Oid database; // InvalidOid for a physical slot
    int pid;
    WideXid horizon;
    bool has_catalog_xmin;
    bool is_lasting_link; // physical, not temporary, and it has reserved WAL
    bool is_broken_link;  // physical and invalidated. Its standby may catch up from the archive
};

struct Sender {
    enum class Client : std::uint8_t { unknown, standby, wal_copier };

    int pid;
    Client client;
    WideXid horizon; // of a standby that has no slot
    bool is_silent;  // it is being sent WAL, and has reported no position yet
    XLogRecPtr flushed;

    // Only a client's first report shows what it is, and a standby may stream long without one.
    [[nodiscard]] bool may_be_standby() const { return client == Client::standby || is_silent; }
};

// Both are in the current memory context. An invalidated slot has no horizon and is no link.
std::span<SlotState> list_slots();
std::span<Sender> list_senders();

using ClientName = std::array<char, 2 * NAMEDATALEN>;
// Its application name and its address, in ASCII.
ClientName name_client_of(int pid);

} // namespace tde::horizon
