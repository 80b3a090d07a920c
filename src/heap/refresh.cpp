#include "tdeoutput/heap/refresh.hpp"

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "commands/defrem.h"
#include "tcop/utility.h"
#include "utils/guc.h"
}

namespace tde::heap {
namespace {

ProcessUtility_hook_type next_hook = nullptr;

bool refreshes_encrypted_view(Node* statement)
{
    if (!IsA(statement, RefreshMatViewStmt))
        return false;
    const Oid view =
        RangeVarGetRelid(reinterpret_cast<RefreshMatViewStmt*>(statement)->relation, NoLock, true);
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(view));
    if (tuple == nullptr)
        return false;
    const Oid method = reinterpret_cast<Form_pg_class>(GETSTRUCT(tuple))->relam;
    ReleaseSysCache(tuple);
    return OidIsValid(method) && method == get_am_oid("tde_heap", true);
}

template <typename... Arguments>
void process_utility(PlannedStmt* plan, Arguments... arguments)
{
    if (!refreshes_encrypted_view(plan->utilityStmt)) {
        next_hook(plan, arguments...);
        return;
    }
    const int level = NewGUCNestLevel(); // an error undoes it too
    set_config_option("default_table_access_method", "tde_heap", PGC_USERSET, PGC_S_SESSION,
                      GUC_ACTION_SAVE, true, 0, false);
    next_hook(plan, arguments...);
    AtEOXact_GUC(false, level);
}

} // namespace

void encrypt_refresh_tables()
{
    next_hook = ProcessUtility_hook != nullptr ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = process_utility;
}

} // namespace tde::heap
