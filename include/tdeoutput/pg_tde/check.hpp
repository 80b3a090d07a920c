#pragma once

#include "tdeoutput/monitor/findings.hpp"

namespace tde::pg_tde {

// Finds exposed keyrings, keys that are not to be had, and identities that cannot be decoded.
void check_tables(const monitor::Findings& findings, std::span<const Oid> tables);

} // namespace tde::pg_tde
