// Making, finding and freeing the key of each relation file.
#include "keys.hpp"

namespace stand_in {
namespace {

// A map entry to free if the transaction ends one way.
struct PendingFree {
    Oid file;
    bool at_commit;
    SubTransactionId made_in;
};

struct CachedKey {
    Oid file;
    Key key;
};

List* pending_frees = NIL;
object_access_hook_type next_object_access = nullptr;

void free_later(Oid file, bool at_commit)
{
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    auto* pending = static_cast<PendingFree*>(palloc(sizeof(PendingFree)));
    *pending = {file, at_commit, GetCurrentSubTransactionId()};
    pending_frees = lappend(pending_frees, pending);
    MemoryContextSwitchTo(caller);
}

// pg_tde takes the lock at the end of every transaction, so a decoder that held it would hang.
void settle(bool committed, SubTransactionId from)
{
    LWLockAcquire(key_file_lock(), LW_EXCLUSIVE);
    while (pending_frees != NIL) {
        const auto* pending = static_cast<PendingFree*>(llast(pending_frees));
        if (pending->made_in < from)
            break;
        if (pending->at_commit == committed)
            free_map_entry(MyDatabaseId, pending->file);
        pending_frees = list_delete_last(pending_frees);
    }
    LWLockRelease(key_file_lock());
}

void on_transaction(XactEvent event, void* /*argument*/)
{
    if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
        settle(event == XACT_EVENT_COMMIT, InvalidSubTransactionId);
    else if (event == XACT_EVENT_PREPARE)
        pending_frees = NIL;
}

void on_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId /*parent*/,
                       void* /*argument*/)
{
    if (event == SUBXACT_EVENT_ABORT_SUB)
        settle(false, id);
}

// A rewrite ends by dropping a transient table that has the old file, so this covers it too.
void on_object_access(ObjectAccessType access, Oid catalog, Oid object, int column, void* argument)
{
    if (next_object_access != nullptr)
        next_object_access(access, catalog, object, column, argument);
    if (access != OAT_DROP || catalog != RelationRelationId || column != 0)
        return;

    HeapTuple entry = SearchSysCache1(RELOID, ObjectIdGetDatum(object));
    const Oid file = reinterpret_cast<Form_pg_class>(GETSTRUCT(entry))->relfilenode;
    ReleaseSysCache(entry);
    if (OidIsValid(file))
        free_later(file, true);
}

Key read_relation_key(Oid file)
{
    LWLockAcquire(key_file_lock(), LW_SHARED);
    const auto map = entries_of<MapEntry>(read_file(key_file_path(MyDatabaseId, "map")));
    const auto data = entries_of<DataEntry>(read_file(key_file_path(MyDatabaseId, "dat")));
    const auto found = std::ranges::find(map, file, &MapEntry::file);
    if (found == map.end())
        elog(ERROR, "relation file %u has no key", file);
    const Key key = unwrap_key(principal_key(current_principal()), data[found->position].wrapped);
    LWLockRelease(key_file_lock());
    return key;
}

KeyAdded describe_key(const Locator& locator, const Key& key)
{
    auto added = filled_with_junk<KeyAdded>();
    added.locator = locator;
    added.entry.wrapped = wrap_key(principal_key(current_principal()), key);
    added.entry.kind = tuple_level;
    return added;
}

} // namespace

Key relation_key(Relation relation)
{
    const Oid file = relation->*locator_of.*file_number;
    if (relation->rd_amcache == nullptr)
        relation->rd_amcache = MemoryContextAllocZero(CacheMemoryContext, sizeof(CachedKey));

    auto& cached = *static_cast<CachedKey*>(relation->rd_amcache);
    if (cached.file != file)
        cached = {file, read_relation_key(file)};
    return cached.key;
}

void create_relation_key(const Locator& locator)
{
    LWLockAcquire(key_file_lock(), LW_EXCLUSIVE);
    KeyAdded added = describe_key(locator, random_key());
    added.principal_name = current_principal().key;
    log_and_apply(Record::key_added, bytes_of(added));
    LWLockRelease(key_file_lock());
    free_later(locator.*file_number, false);
}

void move_relation_key(Relation relation, const Locator& destination)
{
    const Key key = relation_key(relation);

    LWLockAcquire(key_file_lock(), LW_EXCLUSIVE);
    KeyAdded added = describe_key(destination, key);
    added.principal = current_principal();
    added.principal_name.name = added.principal.key.name;
    log_and_apply(Record::key_added, bytes_of(added));
    log_and_apply(Record::entry_freed, bytes_of(relation->*locator_of));
    LWLockRelease(key_file_lock());
    free_later(destination.*file_number, false);
}

void watch_relation_keys()
{
    RegisterXactCallback(on_transaction, nullptr);
    RegisterSubXactCallback(on_subtransaction, nullptr);
    next_object_access = object_access_hook;
    object_access_hook = on_object_access;
}

} // namespace stand_in
