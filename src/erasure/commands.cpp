#include "tdeoutput/erasure/commands.hpp"

#include "tdeoutput/core/io/trash.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "catalog/pg_tablespace.h"
#include "commands/tablespace.h"
#include "utils/acl.h"
}

namespace tde::erasure {
namespace {

// The server would find the tablespace not empty. Only one who may drop it may skip the throttle.
void empty_trash_of(const char* tablespace_name)
{
    const Oid tablespace = get_tablespace_oid(tablespace_name, true);
    HeapTuple tuple = SearchSysCache1(TABLESPACEOID, ObjectIdGetDatum(tablespace));
    if (tuple == nullptr)
        return;
    const Oid owner = reinterpret_cast<Form_pg_tablespace>(GETSTRUCT(tuple))->spcowner;
    ReleaseSysCache(tuple);
    const char* directory = psprintf("pg_tblspc/%u/%s", tablespace, TABLESPACE_VERSION_DIRECTORY);
    if (has_privs_of_role(GetUserId(), owner))
        pg::run_core("could not erase a dropped file", [&] { empty_trash(directory); });
}

// Finishing a prepared transaction calls no callback.
bool finishes_prepared(const Node* statement)
{
    const auto* command = reinterpret_cast<const TransactionStmt*>(statement);
    return IsA(statement, TransactionStmt) && (command->kind == TRANS_STMT_COMMIT_PREPARED ||
                                               command->kind == TRANS_STMT_ROLLBACK_PREPARED);
}

} // namespace

void prepare_command(Node* statement, pg::RunCommand run)
{
    if (IsA(statement, DropTableSpaceStmt))
        empty_trash_of(reinterpret_cast<const DropTableSpaceStmt*>(statement)->tablespacename);
    if (finishes_prepared(statement) && OidIsValid(keys::key_store_oid()))
        jobs::request_worker_after(jobs::Outcome::any);
    run();
}

} // namespace tde::erasure
