// tde_heap.conversion_queue, with a row for each table that was asked to be encrypted or plain. A
// request names the state that is wanted, and stays until the table is in it and nothing is left to
// tidy up. So a cancellation is a request for the state that the table has.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::conversion {

enum class Target : std::uint8_t { plain, encrypted };

struct Request {
    Oid table;
    Target target;
    bool allows_plain_indexes = false;
    Oid asked_by = InvalidOid;
    int32 failures = 0;
    TimestampTz retry_at = 0;
    ItemPointerData position{};
};

// InvalidOid unless the extension is installed, and up to date.
Oid queue_oid();

// Whether it is one of those in which the extension keeps its state.
bool is_own_relation(Oid relation);

// Whoever changes the queue, or swaps a table's files, holds this until the transaction ends.
void lock_queue();

// The latest rows, in the current memory context. With a table, only its own.
std::span<Request> read_requests(Oid table = InvalidOid);

void add_request(const Request& request);
void remove_request(const Request& request);

Target state_of(Oid table);
// Also true if the table is gone.
bool is_met(const Request& request);

bool any_awaits_encryption(const List* tables);

// Raises an error if the table, which the caller has locked, must not be converted.
void check_convertible(Relation table, Target target);

} // namespace tde::conversion
