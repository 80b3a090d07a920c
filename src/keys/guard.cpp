#include "tdeoutput/keys/guard.hpp"

#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/utility_commands.hpp"

extern "C" {
#include "commands/defrem.h"
#include "replication/slot.h"
}

namespace tde::keys {
namespace {

enum class Threat : std::uint8_t { none, alters, drops };

Threat threat_of(const Node* statement)
{
    switch (nodeTag(statement)) {
    case T_AlterObjectSchemaStmt:
    case T_AlterExtensionContentsStmt:
    case T_AlterTableMoveAllStmt:
    case T_AlterTableStmt:
    case T_RefreshMatViewStmt:
    case T_RenameStmt:
        return Threat::alters;
    case T_DropOwnedStmt:
        return Threat::drops;
    case T_DropStmt:
        return reinterpret_cast<const DropStmt*>(statement)->removeType == OBJECT_EXTENSION
                   ? Threat::drops
                   : Threat::alters; // a cascade may reach the extension
    default:
        return Threat::none;
    }
}

// InvalidOid if there is no key store under its proper name.
Oid file_of_key_store()
{
    return pg::class_field(key_store_oid(), &FormData_pg_class::relfilenode);
}

// With no encrypted table left, every key is retired.
const char* describe_standby_in_need()
{
    Relation store = open_key_store(AccessShareLock);
    pg::WideXid latest = 0;
    for (const StoredKey& key : read_all_keys(store))
        if (!key.record.is_principal())
            latest = std::max(latest, needed_until(key.record));
    table_close(store, AccessShareLock);
    const char* slots = pg::name_slots_before(MyDatabaseId, latest);
    return slots != nullptr ? psprintf("A standby may still need a key, through %s.", slots)
                            : nullptr;
}

// Null if nothing needs the keys.
const char* describe_key_user()
{
    // Waits for those who are making tables. Nobody else can drop the extension, or may hold them
    // up.
    if (superuser())
        LockRelationOid(key_store_oid(), lock_to_rotate);
    const char* user = nullptr;
    pg::any_relation(
        {{Anum_pg_class_relam, get_am_oid("tde_heap", true)}},
        [&](const FormData_pg_class& relation) {
            if (relation.relkind == RELKIND_RELATION || relation.relkind == RELKIND_MATVIEW)
                user = psprintf("Table \"%s\" is encrypted.", NameStr(relation.relname));
            return user != nullptr;
        });

    LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
    for (int i = 0; user == nullptr && i < max_replication_slots; ++i) {
        const ReplicationSlot& slot = ReplicationSlotCtl->replication_slots[i];
        if (slot.in_use && slot.data.database == MyDatabaseId)
            user = psprintf("Slot \"%s\" may still need a key.", NameStr(slot.data.name));
    }
    LWLockRelease(ReplicationSlotControlLock);
    return user != nullptr ? user : describe_standby_in_need();
}

// Judging a command by its effect covers every spelling of it. The error then undoes it.
template <typename Run>
void judge_command(const Node* statement, const Run& run)
{
    const Threat threat = threat_of(statement);
    const Oid file = threat == Threat::none ? InvalidOid : file_of_key_store();
    const char* user = OidIsValid(file) && threat == Threat::drops ? describe_key_user() : nullptr;

    run();
    if (!OidIsValid(file))
        return;
    CommandCounterIncrement();
    if (file_of_key_store() == file)
        return;
    if (threat == Threat::alters)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot refresh, move, rename or drop tde_heap.key_store"),
                errdetail("It holds the keys of this database's encrypted tables."));
    if (user != nullptr)
        ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                errmsg("cannot drop extension tde_heap while its keys are needed"),
                errdetail("%s", user),
                errhint("First drop or convert the encrypted tables, drop this database's "
                        "logical replication slots, and call tde_heap.wait_for_erasure()."));
}

} // namespace

void guard_key_store()
{
    pg::wrap_utility_commands(
        [](Node* statement, const auto& run) { judge_command(statement, run); });
}

} // namespace tde::keys
