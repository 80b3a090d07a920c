#include "tdeoutput/conversion/refresh.hpp"

#include "tdeoutput/conversion/copy.hpp"

namespace tde::conversion {
namespace {

// A copy goes by its name, since it may be gone by now.
bool is_ours(const RangeVar* view)
{
    if (view->schemaname != nullptr && strcmp(view->schemaname, "pg_toast") == 0)
        return std::string_view(view->relname).starts_with(copy_prefix);
    const Oid queue = queue_oid();
    return OidIsValid(queue) && RangeVarGetRelid(view, NoLock, /*missing_ok=*/true) == queue;
}

} // namespace

void skip_refresh(Node* statement, pg::RunCommand run)
{
    if (!IsA(statement, RefreshMatViewStmt) ||
        !is_ours(reinterpret_cast<const RefreshMatViewStmt*>(statement)->relation))
        run();
}

} // namespace tde::conversion
