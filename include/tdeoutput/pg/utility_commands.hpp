// Hooks into DDL.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "catalog/objectaccess.h"
#include "commands/extension.h"
#include "tcop/utility.h"
#include "utils/guc.h"
}

namespace tde::pg {

// Sends every utility command through `wrapper(statement, run)`, which calls `run()` to carry it
// out. A later wrapper is outside an earlier one.
template <typename Wrapper>
void wrap_utility_commands(Wrapper /*wrapper*/)
{
    static const ProcessUtility_hook_type next =
        ProcessUtility_hook != nullptr ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = [](PlannedStmt* plan, auto... arguments) {
        Wrapper{}(plan->utilityStmt, [&] { next(plan, arguments...); });
    };
}

// Calls `watcher(event, relation)` when a whole relation is made, altered or dropped. The catalog
// caches do not show the event yet.
template <typename Watcher>
void watch_relations(Watcher /*watcher*/)
{
    static const object_access_hook_type next = object_access_hook;
    object_access_hook = [](ObjectAccessType event, Oid catalog, Oid object, int part, void* more) {
        if (next != nullptr)
            next(event, catalog, object, part, more);
        if (catalog == RelationRelationId && part == 0)
            Watcher{}(event, object);
    };
}

// Known by the settings with which every dump begins.
inline bool is_restoring_dump()
{
    return !check_function_bodies && *namespace_search_path == '\0' && !creating_extension;
}

} // namespace tde::pg
