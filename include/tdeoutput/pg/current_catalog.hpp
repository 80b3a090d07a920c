// The catalog as it is now. Ordinary look-ups in a decoding callback see it as it was. None
// of these waits for a lock.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::pg {

bool still_uses_file(Oid relation, Oid file_number);
bool index_is_still_valid(Oid index);
bool is_now_superuser_or_member(Oid user, const char* role_name);
bool role_exists_now(const char* name);
const char* current_role_name(Oid role);

} // namespace tde::pg
