// Our logical messages in WAL. They are addressed to no database, so no slot sends one and no user
// can write one. The server's own routine would name the current database.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

enum class Reader : std::uint8_t { decoder, standby }; // the former gets it with its transaction

// The prefix is a literal. Returns the record's end.
XLogRecPtr log_own_message(Reader reader, std::string_view prefix,
                           std::initializer_list<ConstBytes> parts);

// While preloading only. Recovery passes over a malformed message, as it would without us.
void on_replay_of(std::string_view prefix, void (*use)(ConstBytes content));

} // namespace tde::pg
