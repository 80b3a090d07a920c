// The SQL functions that make, set and destroy principal keys. All databases share a provider.

#include "tdeoutput/core/providers/used_names.hpp"
#include "tdeoutput/horizon/durability.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/key_users.hpp"
#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/databases.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/preload.hpp"

#include <unistd.h>

extern "C" {
TDE_SQL_FUNCTION(tde_heap_create_principal_key);
TDE_SQL_FUNCTION(tde_heap_set_principal_key);
TDE_SQL_FUNCTION(tde_heap_destroy_principal_key);
}

namespace {

using namespace tde;
using keys::Answer;

const char* key_name_argument(FunctionCallInfo fcinfo, const char* function)
{
    pg::require_preloaded();
    PreventCommandIfReadOnly(function);
    if (PG_ARGISNULL(0))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("the name of a principal key cannot be null"));
    return text_to_cstring(PG_GETARG_TEXT_PP(0));
}

bool has_used(std::string_view utf8_name)
{
    bool was_used = false;
    pg::run_core("could not make a principal key",
                 [&] { was_used = is_used_name(keys::provider_for_new_keys().type, utf8_name); });
    return was_used;
}

// A new keyring in the place of a lost one could give a name a second key, and its backup would
// replace the good ones. A database that cannot be asked does not hold up a first set-up.
void refuse_to_replace_keyring()
{
    const char* path = keys::provider_for_new_keys().secret_file();
    if (keys::provider_for_new_keys().is_service || *path == '\0' || access(path, F_OK) == 0 ||
        errno != ENOENT)
        return;
    for (const pg::DatabaseEntry& database : pg::list_databases())
        if (keys::ask_whether_needed(database.oid, "") == Answer::needed && access(path, F_OK) != 0)
            ereport(ERROR, errcode(ERRCODE_IO_ERROR),
                    errmsg("keyring %s is missing", pg::printable_path(path)),
                    errdetail("Database \"%s\" needs a key from it.", NameStr(database.name)),
                    errhint("Restore it, or correct tde_heap.keyring_file. To start a new keyring "
                            "all the same, create an empty file there."));
}

// A keyring that has lost a key is about to be restored, which takes back what is added now. And a
// line that is cut in its name passes for another key.
void look_for_lost_lines(const char* name)
{
    const ProviderKind& kind = keys::provider_for_new_keys();
    const std::string_view utf8_name = keys::in_utf8(name);
    if (kind.is_service || has_used(utf8_name))
        return;
    // Nothing if the keyring cannot be read, which the caller is about to report.
    const auto has = [](std::string_view key) {
        std::optional<bool> is_there;
        Failure ignored;
        attempt(ignored, [&] { is_there = keys::open_provider_for_new_keys()->has(key); });
        return is_there;
    };
    for (const pg::DatabaseEntry& database : pg::list_databases()) {
        const char* needed = keys::ask_for_needed_name(database.oid);
        if (needed == nullptr || needed == utf8_name || has(needed) != false)
            continue;
        const bool is_cut =
            std::string_view(needed).starts_with(utf8_name) && has(utf8_name) == true;
        ereport(
            is_cut ? ERROR : WARNING, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("keyring %s lacks the principal key of database \"%s\"",
                   pg::printable_path(kind.secret_file()), NameStr(database.name)),
            is_cut ? errdetail("Key \"%s\" may be what is left of its line.", name) : 0,
            errhint("Copy that key's line from a backup. Replace neither file with the other."));
        return;
    }
}

[[noreturn]] void refuse_name(const char* name, const char* reason)
{
    ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
            errmsg("cannot make a second principal key \"%s\"", name), errdetail("%s", reason),
            errhint("Restore the key to its provider from a backup, or correct the provider's "
                    "settings. If the key is lost for good, choose another name."));
    pg_unreachable();
}

// The provider has lost a key if a database needs one that it lacks. With a second key of that
// name, restoring the first would ruin whichever database had taken up the second.
void require_unneeded_name(const char* name)
{
    const bool was_used = has_used(keys::in_utf8(name));
    for (const pg::DatabaseEntry& database : pg::list_databases()) {
        const Answer answer = keys::ask_whether_lost(database.oid, name);
        if (answer == Answer::needed)
            refuse_name(name, psprintf("Database \"%s\" needs the first, which the provider lacks.",
                                       NameStr(database.name)));
        if (answer != Answer::not_needed && was_used)
            refuse_name(name, psprintf("This server has used one that the provider lacks, and "
                                       "database \"%s\" could not be asked whether it needs it.",
                                       NameStr(database.name)));
    }
}

[[noreturn]] void refuse(const char* name, int sqlstate, const char* reason, const char* remedy)
{
    ereport(ERROR, errcode(sqlstate), errmsg("cannot destroy principal key \"%s\"", name),
            errdetail("%s", reason), errhint("%s", remedy));
    pg_unreachable();
}

void require_unused_in(const pg::DatabaseEntry& database, const char* name)
{
    const Answer answer = keys::ask_whether_in_use(database.oid, name);
    if (answer == Answer::no_worker)
        refuse(name, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "No background worker slot is free.",
               "Try again, or raise max_worker_processes.");
    if (answer == Answer::needed)
        refuse(name, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
               psprintf("Database \"%s\" needs it.", NameStr(database.name)),
               "Run tde_heap.set_principal_key() there with another name, and commit.");
    if (answer == Answer::failed &&
        std::ranges::count(pg::list_databases(), database.oid, &pg::DatabaseEntry::oid) > 0)
        refuse(name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
               psprintf("Database \"%s\" could not be examined.", NameStr(database.name)),
               "The server's log has the cause.");
}

// The history's row for an earlier call takes a transaction id, but no command id.
bool has_changed_rows()
{
    CommandCounterIncrement();
    return TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
           GetCurrentCommandId(false) != FirstCommandId;
}

// Meanwhile a template may be copied and then rotated, so the list is read until nothing is new.
void require_unused(const char* name)
{
    List* examined = NIL;
    for (int count = -1; count != list_length(examined);) {
        count = list_length(examined);
        for (const pg::DatabaseEntry& database : pg::list_databases())
            if (!list_member_oid(examined, database.oid)) {
                require_unused_in(database, name);
                examined = lappend_oid(examined, database.oid);
            }
    }
}

// Or a crash or a failover would bring back a database that needs the key.
void require_lasting_rotations(const char* name)
{
    if (const char* laggard = horizon::spread_commits())
        refuse(name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
               psprintf("%s may lack the rotation, and would need the key if it were promoted.",
                        laggard),
               "Try again when it has caught up. If it is gone for good, drop its slot or, if it "
               "has none, lower tde_heap.standby_timeout.");
}

} // namespace

Datum tde_heap_create_principal_key(PG_FUNCTION_ARGS)
{
    const char* name = key_name_argument(fcinfo, "tde_heap.create_principal_key()");
    refuse_to_replace_keyring();
    look_for_lost_lines(name);
    if (keys::create_principal_key(name, require_unneeded_name))
        PG_RETURN_VOID();
    const std::string_view utf8_name = keys::in_utf8(name);
    pg::run_core("could not use the principal key",
                 [&] { keys::try_out_principal_key(utf8_name); });
    ereport(NOTICE, errmsg("principal key \"%s\" already exists, and stays as it is", name));
    PG_RETURN_VOID();
}

Datum tde_heap_set_principal_key(PG_FUNCTION_ARGS)
{
    const char* name = key_name_argument(fcinfo, "tde_heap.set_principal_key()");
    refuse_to_replace_keyring();
    look_for_lost_lines(name);
    keys::set_principal_key(name, require_unneeded_name);
    PG_RETURN_VOID();
}

Datum tde_heap_destroy_principal_key(PG_FUNCTION_ARGS)
{
    const char* name = key_name_argument(fcinfo, "tde_heap.destroy_principal_key()");
    const std::string_view utf8_name = keys::in_utf8(name);
    constexpr const char* what = "could not destroy a principal key";
    pg::run_core(what, [&] { check_principal_name(utf8_name); });
    if (has_changed_rows())
        refuse(name, ERRCODE_ACTIVE_SQL_TRANSACTION,
               "This transaction has written, and may yet roll back.", "Commit first.");
    if (!keys::try_reserve_principal_key(name))
        refuse(name, ERRCODE_OBJECT_IN_USE, "An open or prepared transaction is taking it up.",
               "Let that transaction end.");
    require_unused(name);
    require_lasting_rotations(name);

    bool was_there = false;
    pg::run_core(what, [&] {
        was_there = keys::open_provider_for_new_keys()->destroy(utf8_name);
        forget_used_name(keys::provider_for_new_keys().type, utf8_name);
    });
    if (keys::provider_for_new_keys().keeps_keys) {
        ereport(WARNING, errmsg("principal key \"%s\" is unused, but not destroyed", name),
                errdetail("No database of this server needs it. Only its service can destroy it."),
                errhint("If no other server needs it, destroy it with the service's own tools."));
        PG_RETURN_VOID();
    }
    if (!was_there)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("key provider \"%s\" has no principal key \"%s\"",
                       keys::provider_for_new_keys().name, name),
                errhint("Set tde_heap.key_provider to the provider that has it."));
    ereport(LOG, errmsg("principal key \"%s\" was destroyed by user \"%s\"", name,
                        GetUserNameFromId(GetUserId(), false)));
    keys::record_principal_key(keys::PrincipalEvent::destroyed, keys::provider_for_new_keys().type,
                               utf8_name);
    PG_RETURN_VOID();
}
