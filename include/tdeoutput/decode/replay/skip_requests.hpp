// An operator's requests that a slot drop the rows that stop it. Each is an empty file in the
// slot's directory, so it outlasts a restart, can be made on a standby, and goes with the slot.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::decode {

inline const ReorderBufferTXN& top_transaction_of(const ReorderBufferChange& change)
{
    return change.txn->toptxn != nullptr ? *change.txn->toptxn : *change.txn;
}

bool is_skip_requested(const char* slot, Relation table, const ReorderBufferChange& change);

} // namespace tde::decode
