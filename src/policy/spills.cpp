#include "tdeoutput/policy/spills.hpp"

#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/policy/requirement.hpp"

extern "C" {
#include "replication/logicalworker.h"
}

namespace tde::policy {
namespace {

bool are_files_protected = false;

// The setting's variable. The server's own is left to us.
int configured_limit = -1;
bool is_forbidden = false;

void forbid_spills(bool forbids)
{
    is_forbidden = forbids;
    temp_file_limit = forbids ? 0 : configured_limit;
}

bool must_forbid_spills()
{
    return !are_files_protected && !IsBinaryUpgrade && is_encryption_required();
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

// A subscription's worker writes a streamed transaction to a file before it opens any table. So
// there, each transaction decides for the next.
void settle_spills(XactEvent event)
{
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
