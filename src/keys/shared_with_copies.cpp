#include "tdeoutput/keys/shared_with_copies.hpp"

#include "tdeoutput/keys/dumped_name.hpp"
#include "tdeoutput/keys/key_cache.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/keys/store_indexes.hpp"
#include "tdeoutput/pg/database_settings.hpp"
#include "tdeoutput/pg/errors.hpp"

extern "C" {
#include "catalog/pg_db_role_setting.h"
#include "commands/dbcommands.h"
}

namespace tde::keys {
namespace {

using Prefix = std::uint32_t;

constexpr Prefix never_copied = 0;
constexpr int prefix_shift = 32;
constexpr std::size_t prefix_digits = 8;
constexpr const char* setting_name = "tde_heap.key_id_prefix";

// No other session is in a database that is being copied. And a session that keeps its prefix never
// takes the key of its own uncommitted table for a shared one.
std::optional<Prefix> known_prefix;

Prefix read_prefix()
{
    if (const char* text = pg::database_setting(MyDatabaseId, setting_name);
        text != nullptr && *text != '\0')
        return static_cast<Prefix>(strtoul(text, nullptr, 16));
    // A database that is younger than its key store is a copy, as release 1.0 made them.
    return MyDatabaseId > key_store_oid() ? MyDatabaseId : never_copied;
}

Prefix own_prefix()
{
    if (!known_prefix)
        known_prefix = read_prefix();
    return *known_prefix;
}

KeyId draw_random_id()
{
    KeyId id = 0;
    pg::run_core("could not make a key's id", [&] { id = random_key_id(); });
    return id;
}

void give_new_prefix(Oid database)
{
    const Prefix prefix = std::max<Prefix>(draw_random_id() >> prefix_shift, never_copied + 1);
    pg::set_database_setting(database, setting_name, psprintf("%08x", prefix));
}

// They are in one row, and the server fails the second of two that change it.
void lock_settings_of(Oid database)
{
    LockSharedObject(DbRoleSettingRelationId, database, 0, ExclusiveLock);
}

void part(const pg::DatabaseCopy& databases)
{
    if (dumped_name_of(databases.original) == nullptr)
        return;
    lock_settings_of(databases.original);
    give_new_prefix(databases.original);
    give_new_prefix(databases.copy);
    if (databases.original == MyDatabaseId) {
        known_prefix.reset();
        announce_new_write_key();
    }
}

void change_settings(const AlterDatabaseSetStmt& command, pg::RunCommand run)
{
    const Oid database = get_database_oid(command.dbname, true);
    if (OidIsValid(database) && !XactReadOnly)
        lock_settings_of(database);
    if (!OidIsValid(database) || command.setstmt->kind != VAR_RESET_ALL) {
        run();
        return;
    }
    const char* prefix = pg::database_setting(database, setting_name);
    const char* name = dumped_name_of(database);
    run();
    pg::set_database_setting(database, setting_name, prefix);
    set_dumped_name_of(database, name);
}

bool check_prefix(char** text, void** /*extra*/, GucSource /*source*/)
{
    const std::size_t size = strlen(*text);
    if (size == 0 || (size == prefix_digits && strspn(*text, "0123456789abcdef") == size))
        return true;
    GUC_check_errdetail("It has eight hexadecimal digits, in lower case.");
    return false;
}

bool is_taken(Relation store, KeyId id)
{
    if (const auto found = look_up(store, id))
        return !found->empty();
    return !read_keys(store, [&](const KeyRecord& record) { return record.id() == id; }).empty();
}

} // namespace

void define_key_prefix()
{
    static char* unused = nullptr; // only the database's own value counts
    DefineCustomStringVariable(setting_name,
                               "Tells a database's own keys from those that a copy shares.",
                               "CREATE DATABASE sets it.", &unused, "", PGC_SUSET,
                               GUC_DISALLOW_IN_FILE, check_prefix, nullptr, nullptr);
}

void part_template_copies(Node* statement, pg::RunCommand run)
{
    const bool copies = IsA(statement, CreatedbStmt); // a COMMIT may free its own statement
    if (IsA(statement, AlterDatabaseSetStmt))
        change_settings(*reinterpret_cast<const AlterDatabaseSetStmt*>(statement), run);
    else
        run();
    if (copies)
        part(pg::copy_made_by(*reinterpret_cast<const CreatedbStmt*>(statement)));
}

bool is_shared(KeyId key)
{
    return own_prefix() != never_copied && key >> prefix_shift != own_prefix();
}

// The 32 bits that are left are too few to be drawn at random.
KeyId new_key_id(Relation store)
{
    if (own_prefix() == never_copied)
        return draw_random_id();
    for (;;)
        if (const KeyId id = KeyId{own_prefix()} << prefix_shift | GetNewObjectId();
            !is_taken(store, id))
            return id;
}

} // namespace tde::keys
