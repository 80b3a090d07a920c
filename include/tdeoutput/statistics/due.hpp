// When sealed statistics are computed. No hook lies between the server's computing of statistics
// and its writing them, so its ANALYZE gets no rows from an encrypted table, and writes nothing. We
// note the table as due, and analyze it once the server has finished: when the command returns, or
// before the commit where the command has transactions of its own, as autovacuum has. Any sooner,
// and the server would overwrite a parent's statistics with those of its plain children.
#pragma once

#include "tdeoutput/pg/utility_commands.hpp"

namespace tde::statistics {

// The server is sampling this table, for its own sake or for an ancestor's.
void note_analysis(Relation table);

void finish_analyze_command(Node* statement, pg::RunCommand run);

// At the end of a transaction.
void forget_due_tables(XactEvent event);

} // namespace tde::statistics
