#include "tdeoutput/keys/dumped_name.hpp"

#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/database_settings.hpp"
#include "tdeoutput/pg/databases.hpp"
#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "commands/dbcommands.h"
}

namespace tde::keys {
namespace {

constexpr const char* setting_name = "tde_heap.initial_principal_key";

bool has_dumped_name(Oid database, const char* name)
{
    const char* dumped = dumped_name_of(database);
    return dumped != nullptr && strcmp(dumped, name) == 0;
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

const char* dumped_name_of(Oid database)
{
    return pg::database_setting(database, setting_name);
}

void set_dumped_name_of(Oid database, const char* name)
{
    pg::set_database_setting(database, setting_name, name);
}

void set_dumped_name(const char* name)
{
    set_dumped_name_of(MyDatabaseId, name);
}

void name_key_of_template_copy(Node* statement, pg::RunCommand run)
{
    const bool copies = IsA(statement, CreatedbStmt); // a COMMIT may free its own statement
    run();
    if (!copies)
        return;
    const auto [original, copy] =
        pg::copy_made_by(*reinterpret_cast<const CreatedbStmt*>(statement));
    set_dumped_name_of(copy, dumped_name_of(original));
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
