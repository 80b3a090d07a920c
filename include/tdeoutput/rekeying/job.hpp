// Online re-keying. All its state is in the key store, so it goes on after a restart or a failover.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::workers {

enum class Pace : std::uint8_t { finished, stuck, waiting, working };

// Works on the database's re-keyings for about a second, in transactions of its own.
Pace advance_rekeyings();

// Whoever changes the state of a table's keys holds this lock on the table as an object, which
// conflicts with no query and no DDL.
inline constexpr uint16 rekeying_lock_part = 0xFFFF;

// In place of a key, for an error that stops all re-keyings of the database.
inline constexpr KeyId all_keys = KeyRecord::principal_id;

// Why the re-keying that brings in this key is stuck, or null.
const char* last_error_of(KeyId key);
// True if that is news.
bool note_error(KeyId key, const char* message);
void forget_error(KeyId key);
bool has_failed_just_now(KeyId key);

} // namespace tde::workers
