// Gives each file of a tde_heap table its key.
#pragma once

#include "tdeoutput/keys/key_cache.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::keys {

// For a new, empty file of the table.
void create_key(Relation table, const pg::FileId& file);

// The table's rows were copied as they are to `file`.
void move_keys(Relation table, const pg::FileId& file);

// The key for rows and TOAST values that are written now.
KeyId current_key(Relation table);

// False once the key is retired.
bool is_key_of(const KeyRecord& record, Storage storage);
std::span<StoredKey> read_principal_and_keys_of(Relation store, Storage storage);

// Makes and stores a key, under the principal key whose record is among `known`.
StoredKey add_key(Relation store, std::span<const StoredKey> known, Relation table, Storage storage,
                  KeyState state);

// A writer that finds its key shared begins a re-keying, and a table can have only one at a time.
// This holds such writers off for the transaction. False if one has made a key that is not listed.
bool try_keep_out_new_keys(Relation store, Relation table, std::span<const StoredKey> table_keys);

// Takes the keys that a copy of the database shares out of the table's re-keying, which begins anew
// with another. False if it has none. The caller holds the re-keying's locks.
bool withdraw_shared_keys(Relation store, Relation table, std::span<StoredKey> table_keys);

extern const pg::SharedArea write_keys_area;
// Makes every writer look for its table's key again.
void announce_new_write_key();

} // namespace tde::keys
