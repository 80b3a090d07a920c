#include "tdeoutput/policy/spills.hpp"

#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/policy/requirement.hpp"

extern "C" {
#include "replication/logicalworker.h"
#include "utils/portal.h"
}

namespace tde::policy {
namespace {

bool are_files_protected = false;

// The setting's variable. The server's own is left to us.
int configured_limit = -1;
bool is_forbidden = false;

// Among a portal's options, of which the server uses only low bits.
constexpr int holds_encrypted_rows = 1 << 30;
List* cursors_to_hold = NIL; // names, in the transaction's memory

void forbid_spills(bool forbids)
{
    is_forbidden = forbids;
    temp_file_limit = forbids ? 0 : configured_limit;
}

bool must_forbid_spills()
{
    return !are_files_protected && !IsBinaryUpgrade && is_encryption_required();
}

// The commit has filled them by now.
void mark_held_cursors()
{
    for (int i = 0; is_forbidden && i < list_length(cursors_to_hold); ++i)
        if (Portal cursor = GetPortalByName(static_cast<char*>(list_nth(cursors_to_hold, i))))
            cursor->cursorOptions |= holds_encrypted_rows;
}

} // namespace

void define_spill_setting()
{
    DefineCustomBoolVariable(
        "tde_heap.temporary_files_protected",
        "Declares that temporary files are on an encrypted volume.",
        "Otherwise tde_heap.require_encryption keeps work on encrypted tables from making any.",
        &are_files_protected, false, PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
}

void take_over_spill_limit()
{
    auto& setting = pg::server_setting<config_int>("temp_file_limit");
    configured_limit = temp_file_limit;
    setting.variable = &configured_limit;
    setting.assign_hook = [](int limit, void*) { temp_file_limit = is_forbidden ? 0 : limit; };
}

void note_use_of_encrypted_table()
{
    if (IsTransactionState() && !HistoricSnapshotActive())
        forbid_spills(must_forbid_spills());
}

// These collect all their changes before they return one, and no catalog of today can be read once
// they have begun.
void note_decoding_function(Oid function)
{
    constexpr auto decoders =
        std::to_array<Oid>({F_PG_LOGICAL_SLOT_GET_CHANGES, F_PG_LOGICAL_SLOT_GET_BINARY_CHANGES,
                            F_PG_LOGICAL_SLOT_PEEK_CHANGES, F_PG_LOGICAL_SLOT_PEEK_BINARY_CHANGES});
    if (std::ranges::count(decoders, function) > 0 && OidIsValid(keys::key_store_oid()))
        note_use_of_encrypted_table();
}

// FETCH copies a held cursor's rows, in a transaction that opens no table.
void watch_held_cursors(Node* statement, pg::RunCommand run)
{
    if (IsA(statement, FetchStmt)) {
        Portal cursor = GetPortalByName(reinterpret_cast<FetchStmt*>(statement)->portalname);
        if (cursor != nullptr && (cursor->cursorOptions & holds_encrypted_rows) != 0)
            note_use_of_encrypted_table();
    } else if (const auto* declaration = reinterpret_cast<DeclareCursorStmt*>(statement);
               IsA(statement, DeclareCursorStmt) && (declaration->options & CURSOR_OPT_HOLD) != 0) {
        MemoryContext previous = MemoryContextSwitchTo(TopTransactionContext);
        cursors_to_hold = lappend(cursors_to_hold, pstrdup(declaration->portalname));
        MemoryContextSwitchTo(previous);
    }
    run();
}

// A subscription's worker writes a streamed transaction to a file before it opens any table. So
// there, each transaction decides for the next.
void settle_spills(XactEvent event)
{
    if (event == XACT_EVENT_PRE_COMMIT)
        mark_held_cursors();
    cursors_to_hold = NIL;
    if (IsLogicalWorker()) {
        if (event == XACT_EVENT_PRE_COMMIT)
            forbid_spills(must_forbid_spills() && OidIsValid(keys::key_store_oid()));
    } else if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE &&
               event != XACT_EVENT_PARALLEL_PRE_COMMIT) {
        forbid_spills(false);
    }
}

void spill_sealed(pg::RunCommand write)
{
    const bool was_forbidden = is_forbidden;
    forbid_spills(false);
    PG_TRY();
    {
        write();
    }
    PG_FINALLY();
    {
        forbid_spills(was_forbidden);
    }
    PG_END_TRY();
}

void explain_refused_spill(ErrorData& error)
{
    if (!is_forbidden || error.sqlerrcode != ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ||
        error.message_id == nullptr || strstr(error.message_id, "temp_file_limit") == nullptr)
        return;
    const auto copy = [&](const char* text) {
        return MemoryContextStrdup(error.assoc_context, text);
    };
    error.message = copy("work on an encrypted table cannot spill to a temporary file");
    error.detail = copy("tde_heap.require_encryption is on, and the file would be in the clear.");
    error.hint = copy(
        psprintf("%s, or put the temporary files on an encrypted volume and set "
                 "tde_heap.temporary_files_protected.",
                 IsLogicalWorker() ? "Set the subscription's streaming to off" : "Raise work_mem"));
}

} // namespace tde::policy
