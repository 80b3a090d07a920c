#include "tdeoutput/keys/history.hpp"

#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/own_relations.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/keys/store_indexes.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/pg_authid.h"
#include "mb/pg_wchar.h"
#include "postmaster/bgworker.h"
#include "utils/timestamp.h"
}

namespace tde::keys {
namespace {

// All but the first two may be null.
struct Event {
    const char* what;
    const char* key_kind;
    const char* key_id;
    const char* relation;
    const char* principal_key;
    const char* key_provider;
    const char* role;
};

struct PendingEvent {
    Event event;
    Storage owner;
    SubTransactionId savepoint;
};

List* pending = NIL; // in the transaction's memory
Oid locked_history = InvalidOid;
std::size_t rows_at_once = 0; // in this transaction
std::optional<Oid> represented_role;

// Where the event happens, so that the lock comes right after the key store's.
void lock_history()
{
    const Oid history = history_oid();
    if (OidIsValid(history))
        LockRelationOid(history, RowExclusiveLock);
    locked_history = history;
}

const char* in_server_encoding(std::string_view utf8)
{
    return pg_any_to_server(pnstrdup(utf8.data(), utf8.size()), static_cast<int>(utf8.size()),
                            PG_UTF8);
}

// The one that logged in, whatever SET ROLE or a function's owner has made of it.
const char* acting_role()
{
    if (represented_role)
        return GetUserNameFromId(*represented_role, true);
    // The server gives a worker that names no user the first superuser's id.
    const bool is_own_worker =
        MyBgworkerEntry != nullptr &&
        std::string_view(MyBgworkerEntry->bgw_type).starts_with("tde_heap") &&
        GetSessionUserId() == BOOTSTRAP_SUPERUSERID;
    return MyBackendType == B_AUTOVAC_WORKER || is_own_worker
               ? nullptr
               : GetUserNameFromId(GetSessionUserId(), true);
}

const char* quoted_name(Oid schema, const NameData& name)
{
    return quote_qualified_identifier(get_namespace_name(schema), NameStr(name));
}

Event event_of(const char* what, const KeyRecord& record, Relation table = nullptr)
{
    return {what,
            record.owner().kind == KeyOwner::Kind::statistics ? "statistics" : "table",
            key_id_as_text(record.id()),
            table != nullptr ? quoted_name(table->rd_rel->relnamespace, table->rd_rel->relname)
                             : nullptr,
            in_server_encoding(record.principal_name()),
            keys::name_of(record.provider()),
            nullptr};
}

void log_event(const Event& event, const char* condition = "")
{
    const char* key = event.key_id != nullptr ? psprintf("%s key %s", event.key_kind, event.key_id)
                                              : psprintf("principal key \"%s\" of provider %s",
                                                         event.principal_key, event.key_provider);
    ereport(LOG_SERVER_ONLY,
            errmsg("tde_heap key history of database %u: %s: %s%s%s%s%s", MyDatabaseId, event.what,
                   key, event.relation != nullptr ? " of " : "",
                   event.relation != nullptr ? event.relation : "",
                   event.role != nullptr ? psprintf(", by user \"%s\"", event.role) : "",
                   condition),
            errhidestmt(true), errhidecontext(true));
}

// No two of a process are equal, so that they give the order.
TimestampTz next_time()
{
    static TimestampTz last = 0;
    const TimestampTz now = GetCurrentTimestamp();
    return last = now == last ? now + 1 : now;
}

void store_event(const Event& event, CommandId command, int options)
{
    Relation history =
        OidIsValid(locked_history) ? try_table_open(locked_history, RowExclusiveLock) : nullptr;
    if (history == nullptr)
        return;
    constexpr auto count = static_cast<std::size_t>(HistoryColumn::role);
    std::array<Datum, count> values{TimestampTzGetDatum(next_time())};
    std::array<bool, count> nulls{};
    for (std::size_t i = 1;
         const char* text : {event.what, event.key_kind, event.key_id, event.relation,
                             event.principal_key, event.key_provider, event.role}) {
        nulls[i] = text == nullptr;
        values[i++] = text != nullptr ? CStringGetTextDatum(text) : 0;
    }
    PushActiveSnapshot(GetTransactionSnapshot()); // heap asserts that a writer has one
    insert_unseen(history, heap_form_tuple(RelationGetDescr(history), values.data(), nulls.data()),
                  command, options);
    PopActiveSnapshot();
    table_close(history, NoLock);
}

// One transaction may have a million events.
template <typename Body>
void in_scratch_memory(const Body& body)
{
    MemoryContext caller = MemoryContextSwitchTo(
        AllocSetContextCreate(CurrentMemoryContext, "tde_heap history", ALLOCSET_DEFAULT_SIZES));
    body();
    MemoryContextDelete(MemoryContextSwitchTo(caller));
}

// It uses up no command id, which tde_heap.destroy_principal_key() would take for a change.
template <typename Describe>
void record_at_once(const Describe& describe)
{
    in_scratch_memory([&] {
        const Event event = describe();
        log_event(event);
        // More would only grow the file, to be deleted a moment later.
        if (event.key_id != nullptr && ++rows_at_once > retained_events)
            return;
        if (event.key_id == nullptr || rows_at_once == 1)
            lock_history();
        store_event(event, GetCurrentCommandId(false), HEAP_INSERT_FROZEN);
    });
}

template <typename Describe>
void record_at_commit(Storage owner, const Describe& describe)
{
    lock_history();
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    auto* entry = pg::allocate<PendingEvent>();
    *entry = {describe(), owner, GetCurrentSubTransactionId()};
    pending = lappend(pending, entry);
    MemoryContextSwitchTo(caller);
}

PendingEvent& pending_at(int index)
{
    return *static_cast<PendingEvent*>(list_nth(pending, index));
}

// A rewrite makes its key for a table with a made-up name, and swaps the files now or later.
void name_final_owner(PendingEvent& entry)
{
    if (entry.event.key_id == nullptr || entry.owner.tablespace == statistics_tablespace)
        return;
    pg::any_row<FormData_pg_class>(
        RelationRelationId, ClassTblspcRelfilenodeIndexId, SnapshotSelf,
        {{Anum_pg_class_reltablespace, entry.owner.tablespace},
         {Anum_pg_class_relfilenode, entry.owner.file_number}},
        [&](const FormData_pg_class& holder) {
            const FormData_pg_class table = pg::class_row(holder.relrewrite).value_or(holder);
            if (table.relpersistence != RELPERSISTENCE_TEMP)
                entry.event.relation = MemoryContextStrdup(
                    TopTransactionContext, quoted_name(table.relnamespace, table.relname));
            return false;
        });
}

void store_pending_events()
{
    CommandCounterIncrement(); // the last command may have dropped the extension
    for (int i = 0; i < list_length(pending); ++i)
        in_scratch_memory([&] {
            name_final_owner(pending_at(i));
            store_event(pending_at(i).event, GetCurrentCommandId(true), 0);
        });
}

// A rewrite ends by dropping its transient table, which has the old file and method by then. One
// that still has its first file belongs to a rewrite that was given up.
std::optional<FormData_pg_class> decrypted_by(const FormData_pg_class& transient)
{
    const std::optional<FormData_pg_class> table = pg::class_row(transient.relrewrite);
    if (!table || is_tde_heap_table(*table) || transient.relfilenode == transient.oid)
        return std::nullopt;
    return table;
}

// A damaged store must not keep a table from being dropped, so only its index is asked.
void record_for_keys_of(const FormData_pg_class& table, const FormData_pg_class& named,
                        const char* what)
{
    const Storage owner{table.reltablespace, table.relfilenode};
    Relation store = open_key_store(AccessShareLock);
    for (const StoredKey& key : look_up(store, owner).value_or(std::span<StoredKey>()))
        if (key.record.status().state != KeyState::retired)
            record_at_commit(owner, [&] {
                Event event = event_of(what, key.record);
                event.relation = quoted_name(named.relnamespace, named.relname);
                event.role = acting_role();
                return event;
            });
    table_close(store, AccessShareLock);
}

// COMMIT PREPARED calls no callback, so nothing will say when the old key went out of use. These
// rows follow all others of the transaction.
void note_prepared_rotations()
{
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    for (int i = 0, count = list_length(pending); i < count; ++i)
        if (strcmp(pending_at(i).event.what, "rotated") == 0) {
            auto* entry = pg::allocate<PendingEvent>();
            *entry = pending_at(i);
            entry->event.what = "prepared";
            pending = lappend(pending, entry);
        }
    MemoryContextSwitchTo(caller);
}

const char* name_of(PrincipalEvent event)
{
    constexpr std::array names{"created", "found", "set", "rotated", "destroyed"};
    return names[static_cast<std::size_t>(event)];
}

} // namespace

Oid history_oid()
{
    return own_relation("key_events");
}

const char* key_id_as_text(KeyId id)
{
    return psprintf("%016llx", static_cast<unsigned long long>(id));
}

void record_principal_key(PrincipalEvent event, ProviderType provider, std::string_view utf8_name)
{
    const auto describe = [&] {
        return Event{
            name_of(event),          "principal",  nullptr, nullptr, in_server_encoding(utf8_name),
            keys::name_of(provider), acting_role()};
    };
    if (event != PrincipalEvent::created && event != PrincipalEvent::destroyed) {
        record_at_commit({}, describe);
        return;
    }
    record_at_once(describe);
    XLogFlush(XactLastRecEnd);
}

void record_new_key(Relation table, const KeyRecord& record)
{
    record_at_commit(record.storage(), [&] {
        Event event = event_of("created", record, table);
        event.role = acting_role();
        return event;
    });
}

void record_drop(Oid relation)
{
    const std::optional<FormData_pg_class> table = pg::class_row(relation);
    if (!table || !is_tde_heap_table(*table) || table->relpersistence == RELPERSISTENCE_TEMP ||
        !OidIsValid(key_store_oid()))
        return;
    const bool is_transient = OidIsValid(table->relrewrite);
    const std::optional<FormData_pg_class> named = is_transient ? decrypted_by(*table) : table;
    if (named)
        record_for_keys_of(*table, *named, is_transient ? "decrypted" : "dropped");
}

void record_encryption(Oid table)
{
    if (const std::optional<FormData_pg_class> row = pg::class_row(table))
        record_for_keys_of(*row, *row, "encrypted");
}

void record_on_behalf_of(Oid role)
{
    represented_role = role;
}

void record_retirement(const KeyRecord& record)
{
    record_at_once([&] { return event_of("retired", record); });
}

void record_erasure(const KeyRecord& record)
{
    record_at_once([&] { return event_of("erased", record); });
}

void record_rekeying(Relation table, const KeyRecord& record, std::span<const StoredKey> table_keys)
{
    record_at_once([&] { return event_of("re-keyed", record, table); });
    for (const StoredKey& key : table_keys)
        if (key.record.status().state == KeyState::superseded)
            record_at_once([&] { return event_of("retired", key.record, table); });
}

void write_history(XactEvent event)
{
    if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) {
        if (event == XACT_EVENT_PRE_PREPARE)
            note_prepared_rotations();
        if (pending != NIL)
            store_pending_events();
        return;
    }
    if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE)
        for (int i = 0; i < list_length(pending); ++i)
            log_event(pending_at(i).event, event == XACT_EVENT_COMMIT
                                               ? ""
                                               : psprintf(", if prepared transaction %u commits",
                                                          GetTopTransactionIdIfAny()));
    pending = NIL;
    rows_at_once = 0;
}

void forget_history_since(SubTransactionId savepoint)
{
    while (pending != NIL && pending_at(list_length(pending) - 1).savepoint >= savepoint)
        pending = list_delete_last(pending);
}

} // namespace tde::keys
