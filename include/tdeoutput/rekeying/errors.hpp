// Why re-keyings are stuck, for tde_heap.rekey_progress, and so that each cause is logged once.
// Conversions use it too, with the table's OID in place of a key.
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

// In a worker's PG_CATCH. The error is logged once, not at each retry.
void survive_error(KeyId key);

// For work that runs transactions of its own, and whose trouble must not hold up other tables.
// False if it has failed.
template <typename Body>
bool try_work(KeyId key, const Body& body)
{
    volatile bool has_succeeded = false;
    PG_TRY();
    {
        body();
        forget_error(key);
        has_succeeded = true;
    }
    PG_CATCH();
    {
        survive_error(key);
    }
    PG_END_TRY();
    return has_succeeded;
}

} // namespace tde::rekeying
