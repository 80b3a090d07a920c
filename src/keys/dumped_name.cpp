#include "tdeoutput/keys/dumped_name.hpp"

#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/databases.hpp"
#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "catalog/pg_authid.h"
#include "catalog/pg_db_role_setting.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "utils/array.h"
}

namespace tde::keys {
namespace {

constexpr const char* setting_name = "tde_heap.initial_principal_key";

// Null if the list of "name=value" has none.
const char* name_among(ArrayType* settings)
{
    const std::string_view prefix = psprintf("%s=", setting_name);
    Datum* entries = nullptr;
    int count = 0;
    deconstruct_array(settings, TEXTOID, -1, false, TYPALIGN_INT, &entries, nullptr, &count);
    for (const Datum entry : std::span(entries, count))
        if (const char* pair = TextDatumGetCString(entry);
            std::string_view(pair).starts_with(prefix))
            return pair + prefix.size();
    return nullptr;
}

// Null if there is none.
const char* dumped_name_of(Oid database)
{
    std::array<ScanKeyData, 2> keys;
    ScanKeyInit(keys.data(), Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(database));
    ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(InvalidOid));
    Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, DbRoleSettingDatidRolidIndexId, true, nullptr,
                                          keys.size(), keys.data());
    const char* name = nullptr;
    if (HeapTuple row = systable_getnext(scan)) {
        bool is_null = true;
        const Datum settings = heap_getattr(row, Anum_pg_db_role_setting_setconfig,
                                            RelationGetDescr(catalog), &is_null);
        name = is_null ? nullptr : name_among(DatumGetArrayTypeP(settings));
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return name;
}

bool has_dumped_name(Oid database, const char* name)
{
    const char* dumped = dumped_name_of(database);
    return dumped != nullptr && name != nullptr ? strcmp(dumped, name) == 0 : dumped == name;
}

void set_dumped_name_of(Oid database, const char* name)
{
    if (has_dumped_name(database, name))
        return;
    VariableSetStmt* change = makeNode(VariableSetStmt);
    change->name = pstrdup(setting_name);
    change->kind = name != nullptr ? VAR_SET_VALUE : VAR_RESET;
    if (name != nullptr) {
        A_Const* value = makeNode(A_Const);
        value->val.sval = *makeString(pstrdup(name));
        change->args = lappend(NIL, value);
    }
    // Whoever was granted a rotation need not be a superuser. An error restores the user too.
    Oid user = InvalidOid;
    int restrictions = 0;
    GetUserIdAndSecContext(&user, &restrictions);
    SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, restrictions | SECURITY_LOCAL_USERID_CHANGE);
    AlterSetting(database, InvalidOid, change);
    SetUserIdAndSecContext(user, restrictions);
}

void name_key_of_copy(const CreatedbStmt& command)
{
    const char* original = "template1";
    for (int i = 0; i < list_length(command.options); ++i)
        if (DefElem* option = list_nth_node(DefElem, command.options, i);
            strcmp(option->defname, "template") == 0 && option->arg != nullptr)
            original = defGetString(option);
    if (const char* name = dumped_name_of(get_database_oid(original, false))) {
        CommandCounterIncrement();
        set_dumped_name_of(get_database_oid(command.dbname, false), name);
    }
}

bool provider_has(const char* name)
{
    const std::string_view utf8_name = in_utf8(name);
    Failure failure;
    if (attempt(failure, [&] { try_out_principal_key(utf8_name); }))
        return true;
    if (failure.cause != Cause::key_missing)
        pg::raise(failure, "could not set the database's principal key");
    return false;
}

// The dump of a whole cluster names no key for postgres, template1, or a database of release 1.0.
void warn_of_sharing(const char* name)
{
    for (const pg::DatabaseEntry& other : pg::list_databases()) {
        if (other.oid == MyDatabaseId || !has_dumped_name(other.oid, name))
            continue;
        ereport(WARNING,
                errmsg("database \"%s\" now shares principal key \"%s\" with database \"%s\"",
                       get_database_name(MyDatabaseId), name, NameStr(other.name)),
                errdetail("Its dump names no principal key."),
                errhint("If it had its own, run tde_heap.set_principal_key()."));
        return;
    }
}

} // namespace

void set_dumped_name(const char* name)
{
    set_dumped_name_of(MyDatabaseId, name);
}

void name_key_of_template_copy(Node* statement, pg::RunCommand run)
{
    const bool copies = IsA(statement, CreatedbStmt); // a COMMIT may free its own statement
    run();
    if (copies)
        name_key_of_copy(*reinterpret_cast<const CreatedbStmt*>(statement));
}

// One setting in the session of a whole cluster's restore must not give all databases one key.
const char* choose_initial_name()
{
    const char* configured = initial_principal_key;
    const char* dumped = dumped_name_of(MyDatabaseId);
    if (dumped == nullptr && pg::is_restoring_dump())
        warn_of_sharing(configured);
    if (dumped == nullptr || *dumped == '\0' || strcmp(dumped, configured) == 0)
        return configured;
    if (provider_has(dumped))
        return dumped;
    ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
            errmsg("database \"%s\" takes principal key \"%s\" in place of its own",
                   get_database_name(MyDatabaseId), configured),
            errdetail("The key provider has no key \"%s\".", dumped),
            errhint("Give it another with tde_heap.set_principal_key()."));
    return configured;
}

} // namespace tde::keys
