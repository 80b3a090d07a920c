// Fewer and larger sends from the walsender, whose one send for each message costs far more than
// decrypting it.
//
// Messages go into the server's own send buffer as always, and we only put off flushing it. So no
// keepalive can overtake a change, and replies, timeouts and back-pressure stay the server's.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::output {

// Lasts until the context's memory goes. Does nothing outside a walsender.
void batch_sends(LogicalDecodingContext* context);

// Call before anything that may take long.
void send_batch();

// Call for each unit of work that may send nothing, so that earlier messages do not wait for long.
void note_work();

// Call after decoding a record. With a backlog, decodes some more before the walsender polls its
// socket again, which it would otherwise do once for each record. It never waits for WAL, and
// keepalives and sent_lsn meanwhile tell the position that stock's would.
void decode_ahead(LogicalDecodingContext* context);

} // namespace tde::output
