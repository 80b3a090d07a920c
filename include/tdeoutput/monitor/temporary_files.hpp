// What a query spills is beyond an extension's reach, so all that can be checked is where it goes.
#pragma once

#include "tdeoutput/monitor/findings.hpp"

namespace tde::monitor {

// `other_tables` are the encrypted ones that are not tde_heap's.
void check_temporary_files(const Findings& findings, std::span<const Oid> other_tables);

} // namespace tde::monitor
