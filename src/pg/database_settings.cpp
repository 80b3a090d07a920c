#include "tdeoutput/pg/database_settings.hpp"

extern "C" {
#include "catalog/pg_authid.h"
#include "catalog/pg_db_role_setting.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "utils/array.h"
}

namespace tde::pg {
namespace {

// Null if the list of "name=value" has none.
const char* value_among(ArrayType* settings, const char* name)
{
    const char* prefix = psprintf("%s=", name);
    Datum* entries = nullptr;
    int count = 0;
    deconstruct_array(settings, TEXTOID, -1, false, TYPALIGN_INT, &entries, nullptr, &count);
    for (const Datum entry : std::span(entries, count))
        if (const char* pair = TextDatumGetCString(entry);
            pg_strncasecmp(pair, prefix, strlen(prefix)) == 0)
            return pair + strlen(prefix);
    return nullptr;
}

} // namespace

const char* database_setting(Oid database, const char* name)
{
    std::array<ScanKeyData, 2> keys;
    ScanKeyInit(keys.data(), Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(database));
    ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(InvalidOid));
    Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, DbRoleSettingDatidRolidIndexId, true, nullptr,
                                          keys.size(), keys.data());
    const char* value = nullptr;
    if (HeapTuple row = systable_getnext(scan)) {
        bool is_null = true;
        const Datum settings = heap_getattr(row, Anum_pg_db_role_setting_setconfig,
                                            RelationGetDescr(catalog), &is_null);
        value = is_null ? nullptr : value_among(DatumGetArrayTypeP(settings), name);
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return value;
}

void set_database_setting(Oid database, const char* name, const char* value)
{
    CommandCounterIncrement(); // all of a database's settings are in one row
    const char* old = database_setting(database, name);
    if (old != nullptr && value != nullptr ? strcmp(old, value) == 0 : old == value)
        return;
    VariableSetStmt* change = makeNode(VariableSetStmt);
    change->name = pstrdup(name);
    change->kind = value != nullptr ? VAR_SET_VALUE : VAR_RESET;
    if (value != nullptr) {
        A_Const* constant = makeNode(A_Const);
        constant->val.sval = *makeString(pstrdup(value));
        change->args = lappend(NIL, constant);
    }
    // An error restores the user too.
    Oid user = InvalidOid;
    int restrictions = 0;
    GetUserIdAndSecContext(&user, &restrictions);
    SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, restrictions | SECURITY_LOCAL_USERID_CHANGE);
    AlterSetting(database, InvalidOid, change);
    SetUserIdAndSecContext(user, restrictions);
}

DatabaseCopy copy_made_by(const CreatedbStmt& command)
{
    const char* original = "template1";
    for (int i = 0; i < list_length(command.options); ++i)
        if (DefElem* option = list_nth_node(DefElem, command.options, i);
            strcmp(option->defname, "template") == 0 && option->arg != nullptr)
            original = defGetString(option);
    CommandCounterIncrement();
    return {get_database_oid(original, false), get_database_oid(command.dbname, false)};
}

} // namespace tde::pg
