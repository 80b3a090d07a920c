#include "tdeoutput/heap/plaintext_files.hpp"

#include "tdeoutput/core/io/trash.hpp"
#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::heap {
namespace {

HTAB* noted_files = nullptr;      // in the transaction's memory
std::optional<pg::Ending> ending; // set between a transaction's end and its unlinking

// The rows of what this transaction dropped or replaced are still there for SnapshotAny.
template <typename Form, typename Test>
bool any_version(Oid catalog, Oid index, std::initializer_list<pg::OidEquals> conditions,
                 const Test& test)
{
    return pg::any_row<Form>(catalog, index, SnapshotAny, conditions, test);
}

template <typename Test>
bool any_owner_of(const pg::FileId& file, const Test& test)
{
    const Oid tablespace = keys::storage_of(file).tablespace;
    return any_version<FormData_pg_class>(
        RelationRelationId, ClassTblspcRelfilenodeIndexId,
        {{Anum_pg_class_reltablespace, tablespace}, {Anum_pg_class_relfilenode, file.number}},
        test);
}

bool is_sealed(const FormData_pg_class& relation)
{
    return RELKIND_HAS_TABLE_AM(relation.relkind) && keys::is_tde_heap(relation.relam);
}

bool is_or_was_encrypted(Oid table)
{
    return any_version<FormData_pg_class>(
        RelationRelationId, ClassOidIndexId, {{Anum_pg_class_oid, table}},
        [](const FormData_pg_class& version) { return keys::is_tde_heap_table(version); });
}

bool holds_secrets(const FormData_pg_class& relation, const pg::Locator& file)
{
    constexpr std::string_view toast_prefix = "pg_toast_"; // its table's OID follows
    const std::string_view name = NameStr(relation.relname);
    switch (relation.relkind) {
    case RELKIND_INDEX:
        return any_version<FormData_pg_index>(IndexRelationId, IndexRelidIndexId,
                                              {{Anum_pg_index_indexrelid, relation.oid}},
                                              [](const FormData_pg_index& index) {
                                                  return is_or_was_encrypted(index.indrelid);
                                              }) &&
               !indexes::has_label(file, relation.relpersistence == RELPERSISTENCE_PERMANENT);
    case RELKIND_TOASTVALUE:
        return name.starts_with(toast_prefix) &&
               is_or_was_encrypted(atooid(NameStr(relation.relname) + toast_prefix.size()));
    case RELKIND_MATVIEW: // DROP EXTENSION takes the key store with all its retired keys
        return name == "key_store" || is_or_was_encrypted(relation.oid);
    default:
        return is_or_was_encrypted(relation.oid);
    }
}

void examine_dropped_files()
{
    for (const pg::Locator& locator : pg::files_dropped_by(pg::Ending::commit)) {
        const pg::FileId file = pg::file_id(locator);
        if (any_owner_of(file, is_sealed))
            jobs::request_worker_after(jobs::Outcome::any);
        else if (any_owner_of(file, [&](const FormData_pg_class& owner) {
                     return holds_secrets(owner, locator);
                 }))
            note_plaintext_file(file);
    }
}

// The transaction is over, so this must not raise an error.
void trash_noted_files(pg::Ending how)
{
    const std::span<pg::Locator> dropped = pg::files_dropped_by(how);
    auto* handles = pg::allocate<SMgrRelation>(dropped.size());
    int count = 0;
    for (const pg::Locator& locator : dropped)
        if (const pg::FileId file = pg::file_id(locator);
            hash_search(noted_files, &file, HASH_FIND, nullptr) != nullptr) {
            handles[count] = smgropen(locator, pg::no_backend);
            dropped[count++] = locator;
        }
    if (count == 0)
        return;

    pg::drop_buffers(handles, count); // or a dirty one could be written after the zeros
    for (const pg::Locator& locator : dropped.first(count)) {
        const char* path = pg::path_of(locator);
        if (Failure failure; !attempt(failure, [&] { move_to_trash(path, MyDatabaseId); }))
            pg::report(WARNING, failure, psprintf("file \"%s\" is removed without erasure", path));
    }
    jobs::wake_launcher();
}

} // namespace

void watch_dropped_files(XactEvent event)
{
    if (event == XACT_EVENT_PRE_COMMIT)
        examine_dropped_files();
    else if (noted_files != nullptr && (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT))
        ending = event == XACT_EVENT_COMMIT ? pg::Ending::commit : pg::Ending::rollback;
}

void watch_files_of_rolled_back_savepoint()
{
    if (noted_files != nullptr)
        ending = pg::Ending::rollback;
}

void trash_dropped_files()
{
    if (const std::optional<pg::Ending> how = std::exchange(ending, std::nullopt))
        trash_noted_files(*how);
}

void note_plaintext_file(const pg::FileId& file)
{
    if (noted_files == nullptr) {
        static MemoryContextCallback forget{[](void*) { noted_files = nullptr; }, nullptr, nullptr};
        HASHCTL layout{};
        layout.keysize = layout.entrysize = sizeof file;
        layout.hcxt = TopTransactionContext;
        noted_files = hash_create("tde_heap plaintext files", 16, &layout,
                                  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
        MemoryContextRegisterResetCallback(TopTransactionContext, &forget);
    }
    hash_search(noted_files, &file, HASH_ENTER, nullptr);
}

} // namespace tde::heap
