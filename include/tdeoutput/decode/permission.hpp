// Who may have decrypted rows: tdeoutput.decrypt_role, judged by the catalog as it is now.
#pragma once

#include "tdeoutput/decode/stream.hpp"

namespace tde::decode {

// Raises an error unless the stream's user may. Logs the first row of each table.
void authorize(Stream& stream, Relation relation, Table& table);

} // namespace tde::decode
