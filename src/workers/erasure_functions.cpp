// tde_heap.wait_for_erasure() and destroy_principal_key().

#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/settings.hpp"
#include "tdeoutput/pg/worker_requests.hpp"
#include "tdeoutput/providers/trash.hpp"
#include "tdeoutput/workers/errand.hpp"
#include "tdeoutput/workers/pg_tde_copies.hpp"

extern "C" {
#include "storage/latch.h"
#include "utils/timestamp.h"

TDE_SQL_FUNCTION(tde_heap_wait_for_erasure);
TDE_SQL_FUNCTION(tde_heap_destroy_principal_key);
}

namespace {

using namespace tde;
using workers::ErrandMessage;

bool has_retired_keys()
{
    const auto inventory = keys::Inventory::take(GetLatestSnapshot());
    return std::ranges::any_of(inventory.keys(), [&](const keys::StoredKey& key) {
        return !OidIsValid(inventory.table_of(key.record));
    });
}

bool has_trash()
{
    bool found = false;
    pg::run_core("could not list the trash",
                 [&] { found = Trash(TABLESPACE_VERSION_DIRECTORY).has_files_of(MyDatabaseId); });
    return found;
}

[[noreturn]] void refuse(const char* name, int sqlstate, const char* reason, const char* remedy)
{
    ereport(ERROR, errcode(sqlstate), errmsg("cannot destroy principal key \"%s\"", name),
            errdetail("%s", reason), errhint("%s", remedy));
    pg_unreachable();
}

// A session sees only its own database, so a worker asks in each.
void require_unused_in(const workers::DatabaseEntry& database, const char* name)
{
    ErrandMessage::Question question{settings::provider_for_new_keys(), {}, false};
    keys::in_utf8(name).copy(question.name.data(), question.name.size() - 1);
    const std::optional<workers::Errand> errand =
        workers::Errand::start({database.oid, false, question});
    if (!errand)
        refuse(name, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "No background worker slot is free.",
               "Try again, or raise max_worker_processes.");
    const ErrandMessage answer = errand->finish();
    if (const auto* asked = std::get_if<ErrandMessage::Question>(&answer.task);
        asked != nullptr && asked->is_needed)
        refuse(name, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
               psprintf("Database \"%s\" needs it.", NameStr(database.name)),
               "Run tde_heap.set_principal_key() there with another name, and commit.");
    if (!answer.is_done && std::ranges::count(workers::list_databases(), database.oid,
                                              &workers::DatabaseEntry::oid) > 0)
        refuse(name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
               psprintf("Database \"%s\" could not be examined.", NameStr(database.name)),
               "The server's log has the cause.");
}

// Meanwhile a template may be copied and then rotated, so the list is read until nothing is new.
void require_unused(const char* name)
{
    List* examined = NIL;
    for (int count = -1; count != list_length(examined);) {
        count = list_length(examined);
        for (const workers::DatabaseEntry& database : workers::list_databases())
            if (!list_member_oid(examined, database.oid)) {
                require_unused_in(database, name);
                examined = lappend_oid(examined, database.oid);
            }
    }
}

} // namespace

Datum tde_heap_wait_for_erasure(PG_FUNCTION_ARGS)
{
    constexpr long poll_ms = 100;
    settings::require_preloaded();
    const TimestampTz deadline = DatumGetTimestampTz(DirectFunctionCall2(
        timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTimestamp()), PG_GETARG_DATUM(0)));
    if (!pg::files_dropped_by(true).empty()) {
        // An error would undo the DROP.
        ereport(WARNING, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
                errmsg("what this transaction has dropped is not erased before it commits"),
                errhint("Call tde_heap.wait_for_erasure() in a later transaction."));
        PG_RETURN_BOOL(false);
    }
    pg::request_worker();
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "tde_heap wait", ALLOCSET_DEFAULT_SIZES);
    for (;;) {
        MemoryContext previous = MemoryContextSwitchTo(memory);
        const bool is_erased =
            !has_retired_keys() && !has_trash() && !workers::has_pg_tde_copies(MyDatabaseId);
        MemoryContextReset(MemoryContextSwitchTo(previous));
        if (is_erased || GetCurrentTimestamp() >= deadline)
            PG_RETURN_BOOL(is_erased);
        WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, poll_ms,
                  PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    }
}

Datum tde_heap_destroy_principal_key(PG_FUNCTION_ARGS)
{
    const char* name = keys::key_name_argument(fcinfo, "tde_heap.destroy_principal_key()");
    const std::string_view utf8_name = keys::in_utf8(name);
    constexpr const char* what = "could not destroy a principal key";
    pg::run_core(what, [&] { check_principal_name(utf8_name); });
    if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
        refuse(name, ERRCODE_ACTIVE_SQL_TRANSACTION,
               "This transaction has written, and may yet roll back.", "Commit first.");
    if (!keys::try_reserve_principal_key(name))
        refuse(name, ERRCODE_OBJECT_IN_USE, "An open or prepared transaction is taking it up.",
               "Let that transaction end.");
    require_unused(name);

    bool was_there = false;
    pg::run_core(what, [&] {
        was_there = settings::key_providers().destroy(settings::provider_for_new_keys(), utf8_name);
    });
    if (!was_there)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("key provider \"%s\" has no principal key \"%s\"",
                       settings::name_of(settings::provider_for_new_keys()), name),
                errhint("Set tde_heap.key_provider to the provider that has it."));
    ereport(LOG, errmsg("principal key \"%s\" was destroyed by user \"%s\"", name,
                        GetUserNameFromId(GetUserId(), false)));
    PG_RETURN_VOID();
}
