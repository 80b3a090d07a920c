// The walsender polls its socket once for each WAL record. With a backlog, we decode up to 200 more
// from within the decoding of one, and only then return to it.
//
// Its own position stands still meanwhile. So we never wait for WAL there, where it would announce
// that position and go to sleep, and we report the true one in its place: the end of the last
// record that was decoded whole, as stock's would be.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::decode {

// Call last in decoding a record.
void read_ahead(LogicalDecodingContext* context);

} // namespace tde::decode
