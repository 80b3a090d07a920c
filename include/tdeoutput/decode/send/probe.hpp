// Takes from pgoutput itself its decision about a kind of change of a table.
//
// Its cache can hold another state of the catalog than any look-up of ours would see. So in place
// of the first such change it gets a row of NULLs. What it sends before that row (BEGIN, the
// table's definition) goes out, as it would for the real one. The row's message is kept back, and
// shows whether the change is published, and whether our encoder would write the same. That holds
// until the next invalidation. A row filter would see the NULLs, so a table that may have one gets
// no probe, and all its rows go through pgoutput.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

// The arguments of one call of the plugin's change callback.
struct PluginCall {
    Stream& stream;
    ReorderBufferTXN* transaction;
    Relation relation;
    ReorderBufferChange* change;
    bool is_streamed;

    [[nodiscard]] TransactionId streamed_xid() const
    {
        return is_streamed ? change->txn->xid : InvalidTransactionId;
    }
};

// Calls pgoutput, and notes in `table` if that has sent something.
void call_pgoutput(const PluginCall& call, Table& table, ReorderBufferChange* change);

// Call before pgoutput hears of a table, so that no row filter that it reads escapes us.
void look_for_filters(const PluginCall& call);
void look_for_filters_of_truncated(Stream& stream, Relation relation);

// Only for a change that has a row, for which stock would send what precedes it.
Sending find_sending(const PluginCall& call);

} // namespace tde::decode
