#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "tcop/utility.h"
}

namespace tde::pg {

// Sends every utility command through `wrapper(statement, run)`, which must call `run()`.
template <typename Wrapper>
void wrap_utility_commands(Wrapper /*wrapper*/)
{
    static const ProcessUtility_hook_type next =
        ProcessUtility_hook != nullptr ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = [](PlannedStmt* plan, auto... arguments) {
        Wrapper{}(plan->utilityStmt, [&] { next(plan, arguments...); });
    };
}

} // namespace tde::pg
