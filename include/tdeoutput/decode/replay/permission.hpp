// Who may have decrypted rows: tdeoutput.decrypt_role, judged by the catalog as it is now.
#pragma once

#include "tdeoutput/decode/replay/row_change.hpp"

namespace tde::decode {

// Unless the stream's user may, stops the slot or, if the row is to be skipped, returns false. Logs
// the first row of each table.
bool authorize(const RowChange& change);

} // namespace tde::decode
