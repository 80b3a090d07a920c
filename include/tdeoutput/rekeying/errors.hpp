// Why re-keyings are stuck, for tde_heap.rekey_progress, and so that each cause is logged once.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::rekeying {

// Only with the preload.
extern const pg::SharedArea errors_area;

// In place of a key, for an error that stops all re-keyings of the database.
inline constexpr KeyId all_keys = KeyRecord::principal_id;

// Why the re-keying that brings in this key is stuck, or null.
const char* last_error_of(KeyId key);
// True if that is news.
bool note_error(KeyId key, const char* message);
void forget_error(KeyId key);
bool has_failed_just_now(KeyId key);

} // namespace tde::rekeying
