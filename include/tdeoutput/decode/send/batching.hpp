// Fewer and larger sends from the walsender, whose one send for each message costs far more than
// decrypting it.
//
// Messages go into the server's own send buffer as always, and we only put off flushing it, by
// wrapping PqCommMethods. So no keepalive can overtake a change, and replies, timeouts and
// back-pressure stay the server's. A batch is held only while the walsender has more to do at once.
// It goes at 64 kB, after about 2 ms, with any keepalive, before a wait for WAL, a transaction with
// DDL or a search for a key, during a wait for a lock, and when the backlog ends. Without a
// backlog, a transaction's first and last messages go at once. Messages that are held bypass the
// walsender's own write, and repeat the send time of the last one that did not.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::decode {

// Lasts until the context's memory goes. Does nothing outside a walsender.
void batch_sends(LogicalDecodingContext* context);
bool is_batching(const LogicalDecodingContext* context);

// True for a walsender with next to no backlog.
bool is_consumer_idle(const LogicalDecodingContext* context);

// Call before anything that may take long.
void send_batch();

// Call for each unit of work that may send nothing, so that earlier messages do not wait for long.
void note_work();

// True if WAL can be read up to there without a wait.
bool is_flushed(XLogRecPtr end);

// For keepalives and sent_lsn, in place of the walsender's own. InvalidXLogRecPtr ends that.
void report_position(XLogRecPtr position);

} // namespace tde::decode
