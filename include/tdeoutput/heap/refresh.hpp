// REFRESH MATERIALIZED VIEW CONCURRENTLY collects changed rows in a temporary table of the default
// access method. For an encrypted view, that table must be encrypted too.
#pragma once

namespace tde::heap {

void encrypt_refresh_tables();

} // namespace tde::heap
