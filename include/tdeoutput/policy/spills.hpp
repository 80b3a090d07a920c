// No extension can encrypt a query's temporary files. So where encryption is required, a
// transaction that has used an encrypted table has a temp_file_limit of 0, until the operator
// declares their directories protected. The server tests that limit before it writes.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::policy {

void define_spill_setting();
void take_over_spill_limit();

void note_use_of_encrypted_table();
void note_decoding_function(Oid function);
void watch_held_cursors(Node* statement, pg::RunCommand run);
void settle_spills(XactEvent event);

// For a file that holds no value in the clear.
void spill_sealed(pg::RunCommand write);

// Puts the cause into the server's error about the limit.
void explain_refused_spill(ErrorData& error);

} // namespace tde::policy
