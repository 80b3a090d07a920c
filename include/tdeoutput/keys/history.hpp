// The history of keys: a row of tde_heap.key_events and a line in the log for each event. Neither
// has any part of a key. A database whose extension is at 1.0 gets only the line.
//
// What a rollback undoes is written when its transaction commits. By then a rewritten table has its
// own name again. What no rollback undoes is written at once, as a frozen row, and before the
// change itself where that is in WAL. So a crash may repeat such a row, but never loses one.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

enum class HistoryColumn : std::uint8_t {
    time = 1,
    event,
    key_kind,
    key_id,
    relation,
    principal_key,
    key_provider,
    role,
};

// Of the events of relation keys, besides those that date a key in use.
inline constexpr std::size_t retained_events = 10000;

// InvalidOid if the extension is older.
Oid history_oid();

const char* key_id_as_text(KeyId id);

enum class PrincipalEvent : std::uint8_t {
    created,
    found, // in use when the history began
    set,   // the database's first
    rotated,
    destroyed,
};

void record_principal_key(PrincipalEvent event, ProviderType provider, std::string_view utf8_name);
void record_new_key(Relation table, const KeyRecord& record);
// Before any relation is dropped.
void record_drop(Oid relation);
// After an online conversion has given the table its encrypted file.
void record_encryption(Oid table);
void record_retirement(const KeyRecord& record);
void record_erasure(const KeyRecord& record);
// Before the table's superseded keys are retired.
void record_rekeying(Relation table, const KeyRecord& record,
                     std::span<const StoredKey> table_keys);

// For a worker, whose events from now on are that role's, or nobody's.
void record_on_behalf_of(Oid role);

void write_history(XactEvent event);
void forget_history_since(SubTransactionId savepoint);

} // namespace tde::keys
