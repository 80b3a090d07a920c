#include "tdeoutput/keys/guard.hpp"

#include "tdeoutput/keys/dumped_name.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/pg/catalog.hpp"

namespace tde::keys {
namespace {

CommandId start_of_latest_drop = InvalidCommandId;

// As of before the DROP, whose cascade may have taken the tables already.
const char* describe_encrypted_table()
{
    SnapshotData before_drop = *GetLatestSnapshot();
    before_drop.curcid = start_of_latest_drop;
    before_drop.copied = false; // so that registering copies it
    Snapshot snapshot = RegisterSnapshot(&before_drop);
    const char* description = nullptr;
    pg::any_relation(
        {},
        [&](const FormData_pg_class& relation) {
            if (relation.relkind == RELKIND_PARTITIONED_TABLE && is_tde_heap(relation.relam))
                description = psprintf("Table \"%s\" encrypts its new partitions.",
                                       NameStr(relation.relname));
            else if (is_tde_heap_table(relation))
                description = psprintf("Table \"%s\" is encrypted.", NameStr(relation.relname));
            return description != nullptr;
        },
        snapshot);
    UnregisterSnapshot(snapshot);
    return description;
}

// With no encrypted table left, every key is retired.
const char* describe_slots_in_need(Oid store_oid)
{
    Relation store = table_open(store_oid, AccessShareLock);
    horizon::WideXid latest = 0;
    for (const StoredKey& key : read_all_keys(store))
        if (!key.record.is_principal())
            latest = std::max(latest, needed_until(key.record));
    table_close(store, AccessShareLock);
    const char* slots = latest != 0 ? horizon::name_slots_before(MyDatabaseId, latest) : nullptr;
    return slots != nullptr ? psprintf("A key is still needed by %s.", slots) : nullptr;
}

// A restore with --clean drops our extensions only to make them again. It would lose the principal
// key, and the keys of the old tables, which slots may need.
bool cleans_for_restore(const Node* statement)
{
    const auto* drop = reinterpret_cast<const DropStmt*>(statement);
    if (!IsA(statement, DropStmt) || drop->removeType != OBJECT_EXTENSION ||
        drop->behavior != DROP_RESTRICT || list_length(drop->objects) != 1 ||
        !pg::is_restoring_dump() || !OidIsValid(key_store_oid()) || !superuser())
        return false;
    const std::string_view name = strVal(linitial(drop->objects));
    return name == "tde_heap" || name == "tdeoutput";
}

bool may_alter_store(const Node* statement)
{
    switch (nodeTag(statement)) {
    case T_AlterObjectSchemaStmt:
    case T_AlterExtensionContentsStmt:
    case T_AlterTableMoveAllStmt:
    case T_AlterTableStmt:
    case T_RefreshMatViewStmt:
    case T_RenameStmt:
        return true;
    default:
        return false;
    }
}

Oid file_of(Oid relation)
{
    return pg::class_field(relation, &FormData_pg_class::relfilenode);
}

} // namespace

bool refreshes_store(const Node* statement)
{
    if (!IsA(statement, RefreshMatViewStmt))
        return false;
    const Oid store = key_store_oid();
    const RangeVar* view = reinterpret_cast<const RefreshMatViewStmt*>(statement)->relation;
    const Oid target = OidIsValid(store) ? RangeVarGetRelid(view, NoLock, true) : InvalidOid;
    return OidIsValid(target) && (target == store || target == history_oid());
}

// The server has locked the store by now, and so has waited for those who were making tables.
void guard_key_store_drop(Oid relation)
{
    if (get_rel_relkind(relation) != RELKIND_MATVIEW || relation != key_store_oid())
        return;
    const char* user = describe_encrypted_table();
    if (user == nullptr)
        user = describe_slots_in_need(relation);
    if (user != nullptr)
        ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
                errmsg("cannot drop extension tde_heap while its keys are needed"),
                errdetail("%s", user),
                errhint("First drop or convert the encrypted tables, let the slots catch up, and "
                        "call tde_heap.wait_for_erasure()."));
    set_dumped_name(nullptr);
}

// Judging a command by its effect covers every spelling of it. The error then undoes it.
void guard_key_store(Node* statement, pg::RunCommand run)
{
    // Jobs refresh whatever pg_matviews lists, and the store is always up to date.
    if (refreshes_store(statement))
        return;
    if (cleans_for_restore(statement)) {
        ereport(NOTICE, errmsg("the extension stays, with its keys, for the restore"));
        return;
    }
    if (IsA(statement, DropStmt) || IsA(statement, DropOwnedStmt))
        start_of_latest_drop = GetCurrentCommandId(false);
    const Oid file = may_alter_store(statement) ? file_of(key_store_oid()) : InvalidOid;
    const Oid history_file = OidIsValid(file) ? file_of(history_oid()) : InvalidOid;

    run();
    if (!OidIsValid(file))
        return;
    CommandCounterIncrement();
    if (file_of(key_store_oid()) != file)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot move, rename or rewrite tde_heap.key_store"),
                errdetail("It holds the keys of this database's encrypted tables."));
    if (OidIsValid(history_file) && file_of(history_oid()) != history_file)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot move, rename or rewrite tde_heap.key_events"),
                errdetail("It holds the history of this database's keys."));
}

} // namespace tde::keys
