#include "tdeoutput/policy/requirement.hpp"

#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/database_settings.hpp"

extern "C" {
#include "catalog/pg_database.h"
}

namespace tde::policy {
namespace {

constexpr const char* setting_name = "tde_heap.require_encryption";

bool session_value = false;
bool cluster_value = false; // for a session that began with a database's value, which is now gone
std::optional<bool> database_value;
bool is_database_value_current = false;

bool note_cluster_value(bool* value, void** /*extra*/, GucSource source)
{
    if (source <= PGC_S_GLOBAL)
        cluster_value = *value;
    return true;
}

void read_database_value()
{
    static bool is_listening = false;
    if (!std::exchange(is_listening, true))
        CacheRegisterSyscacheCallback(
            DATABASEOID, [](Datum, int, uint32) { is_database_value_current = false; }, 0);

    // The reading takes in invalidations, and may fail.
    is_database_value_current = true;
    PG_TRY();
    {
        const char* text = pg::database_setting(MyDatabaseId, setting_name);
        bool value = false;
        database_value =
            text != nullptr && parse_bool(text, &value) ? std::optional(value) : std::nullopt;
    }
    PG_CATCH();
    {
        is_database_value_current = false;
        PG_RE_THROW();
    }
    PG_END_TRY();
}

const char* show_requirement()
{
    return (IsTransactionState() ? is_encryption_required() : session_value) ? "on" : "off";
}

bool may_change_requirement(const Node* statement)
{
    if (!IsA(statement, AlterDatabaseSetStmt))
        return false;
    const char* name = reinterpret_cast<const AlterDatabaseSetStmt*>(statement)->setstmt->name;
    return name == nullptr || pg_strcasecmp(name, setting_name) == 0;
}

} // namespace

void define_requirement()
{
    DefineCustomBoolVariable(setting_name, "Refuses whatever would make plain user data.",
                             "New tables are then encrypted by default.", &session_value, false,
                             PGC_SUSET, 0, note_cluster_value, nullptr, show_requirement);
}

bool is_encryption_required()
{
    static const config_generic& setting = pg::server_setting<config_generic>(setting_name);
    if (setting.source > PGC_S_DATABASE || !OidIsValid(MyDatabaseId))
        return session_value;
    while (!is_database_value_current)
        read_database_value();
    return database_value.value_or(setting.source == PGC_S_DATABASE ? cluster_value
                                                                    : session_value);
}

void spread_requirement(Node* statement, pg::RunCommand run)
{
    // A COMMIT may free its own statement.
    const bool copies = IsA(statement, CreatedbStmt);
    const bool changes = may_change_requirement(statement);
    run();
    // The settings have no cache of their own. Standbys get this with the commit.
    if (changes)
        CacheInvalidateCatalog(DatabaseRelationId);
    if (!copies)
        return;
    // An exemption is not handed on: whoever may copy a template could have it.
    const auto [original, copy] =
        pg::copy_made_by(*reinterpret_cast<const CreatedbStmt*>(statement));
    const char* text = pg::database_setting(original, setting_name);
    if (bool value = false; text != nullptr && parse_bool(text, &value) && value)
        pg::set_database_setting(copy, setting_name, "on");
}

void refuse(const char* what, const char* remedy)
{
    ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE), errmsg("%s", what),
            errdetail("%s is on.", setting_name), errhint("%s", remedy));
    pg_unreachable();
}

} // namespace tde::policy
