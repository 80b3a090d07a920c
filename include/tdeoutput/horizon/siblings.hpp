// A primary tells its standbys of each other, through WAL, so that the one that is promoted knows
// whom to wait for.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::horizon {

// Lines of the roster's file, and a NUL.
using SiblingList = std::array<char, 8192>;

// While preloading only.
void listen_for_siblings();

void announce_siblings(const char* list);
// The last list that was replayed, once.
std::optional<SiblingList> take_announced_siblings();

// True if a primary would give that name to this server as its client, or as its slot.
bool may_be_own_name(std::string_view client_name);

} // namespace tde::horizon
