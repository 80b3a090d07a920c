#include "tdeoutput/heap/default_method.hpp"

#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "access/parallel.h"
#include "commands/defrem.h"
}

namespace tde::heap {
namespace {

GucStringCheckHook check_as_server = nullptr;

// A dump does not say whether a method that is missing here had our handler.
bool may_be_missing_tde_heap(const char* method)
{
    return *method != '\0' && strlen(method) < NAMEDATALEN &&
           (strcmp(method, "tde_heap") == 0 || pg::is_restoring_dump() || IsParallelWorker()) &&
           IsTransactionState() && OidIsValid(MyDatabaseId) &&
           !OidIsValid(get_am_oid(method, true));
}

// If the server refused the value, the old one would stay, and a restore would carry on and fill
// plain tables. So the value is taken, and it is CREATE TABLE that fails.
bool check_default_method(char** method, void** extra, GucSource source)
{
    if (source == PGC_S_TEST || !may_be_missing_tde_heap(*method))
        return check_as_server(method, extra, source);
    if (source == PGC_S_SESSION && !IsParallelWorker())
        ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("table access method \"%s\" does not exist, so its tables cannot be made",
                       *method),
                errhint("For encrypted tables, a superuser must first run CREATE EXTENSION "
                        "tde_heap CASCADE. For plain ones, restore with "
                        "--no-table-access-method."));
    return true;
}

// Extensions read and write their catalogs with heap's own routines.
bool needs_heap(const Node* statement)
{
    if (!IsA(statement, CreateExtensionStmt) && !IsA(statement, AlterExtensionStmt))
        return false;
    const Oid method = get_am_oid(default_table_access_method, true);
    return !OidIsValid(method) || keys::is_tde_heap(method); // CASCADE may be about to make it
}

} // namespace

void accept_missing_default_method()
{
    check_as_server =
        std::exchange(pg::server_setting<config_string>("default_table_access_method").check_hook,
                      check_default_method);
}

void keep_extension_tables_plain(Node* statement, pg::RunCommand run)
{
    if (needs_heap(statement))
        run_with_default_method("heap", run);
    else
        run();
}

void run_with_default_method(const char* method, pg::RunCommand run)
{
    const int level = NewGUCNestLevel(); // an error undoes it too
    set_config_option("default_table_access_method", method, PGC_USERSET, PGC_S_SESSION,
                      GUC_ACTION_SAVE, true, 0, false);
    run();
    AtEOXact_GUC(false, level);
}

} // namespace tde::heap
