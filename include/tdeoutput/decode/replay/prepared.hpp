// A prepared transaction may be rolled back before or while a two-phase slot decodes it. Any reader
// of the catalog, our worker too, then marks its rows there as dead, and look-ups fail. The server
// takes such a failure for what it is only at a change of the top-level transaction, so we have it
// do the same in subtransactions.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

void hook_prepared_transactions(Stream& stream);

// Call after a PREPARE record. Before 18, the server leaves out the plugin's PREPARE if it noticed
// the rollback in a subtransaction.
void finish_prepare(Stream& stream);

// Ends the replay as the server does, if its transaction has been rolled back meanwhile.
void stop_if_rolled_back();

} // namespace tde::decode
