// A worker stays in its database for about a second. DROP DATABASE and template copies wait five
// for other sessions to leave, so they never fail for its sake.

#include "tdeoutput/horizon/own_horizon.hpp"
#include "tdeoutput/jobs/errand.hpp"
#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/rekeying/job.hpp"

extern "C" {
#include "catalog/pg_database.h"
#include "common/hashfn.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"

PGDLLEXPORT void tde_heap_worker_main(Datum segment_handle);
}

namespace tde::workers {
namespace {

constexpr int retry_ms = 500;

// The database's own settings are meant for its users.
void override_settings()
{
    for (const auto& [name, value] : {std::pair{"default_transaction_isolation", "read committed"},
                                      {"default_transaction_read_only", "off"},
                                      {"synchronous_commit", "local"},
                                      {"lock_timeout", "2s"},
                                      {"tdeoutput.key_service_timeout", "3s"}})
        SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

// DROP DATABASE ... WITH (FORCE) fails unless its user may end every session. This gives no rights.
void let_owner_end_us()
{
    HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
    if (tuple == nullptr)
        return;
    MyProc->roleId = reinterpret_cast<Form_pg_database>(GETSTRUCT(tuple))->datdba;
    ReleaseSysCache(tuple);
}

// A database that cannot be opened, such as one that a restore has left out, fails every worker.
void log_only_new_errors(ErrandMessage& message)
{
    static ErrandMessage* shared = &message;
    static emit_log_hook_type previous = emit_log_hook;
    emit_log_hook = [](ErrorData* error) {
        if (shared != nullptr && error->elevel >= ERROR && error->message != nullptr) {
            const uint32 hash = string_hash(error->message, strlen(error->message) + 1);
            error->output_to_server = std::exchange(shared->error_hash, hash) != hash;
        }
        if (previous != nullptr && error->output_to_server)
            previous(error);
    };
    before_shmem_exit([](int, Datum) { shared = nullptr; }, 0);
}

// True if the database is ready for re-keying.
bool look_after_keys(ErrandMessage::Upkeep& report)
{
    let_owner_end_us();
    const Oid store = keys::key_store_oid();
    if (!OidIsValid(store))
        return false;
    report.has_key_store = !RecoveryInProgress();
    // A key service may take seconds to fail, so the other work gets a visit of its own.
    if (report.checks_principal_key) {
        keys::warn_of_missing_principal_key();
        report.next_visit_ms = report.has_key_store ? 0 : -1;
        return false;
    }
    if (!ConditionalLockRelationOid(store, keys::lock_to_add_keys)) {
        report.next_visit_ms = retry_ms; // a rotation is under way
        return false;
    }
    pgstat_report_activity(STATE_RUNNING, "erasing retired keys");
    Relation relation = keys::open_key_store(NoLock);
    report.awaited_horizon = keys::erase_retired_keys(relation);
    table_close(relation, NoLock);
    return true;
}

void run(ErrandMessage::Upkeep& report)
{
    StartTransactionCommand();
    const bool is_ready = look_after_keys(report);
    CommitTransactionCommand();
    if (!is_ready)
        return;

    pgstat_report_activity(STATE_RUNNING, "re-keying");
    const Pace pace = advance_rekeyings();
    report.is_stuck = pace == Pace::stuck;
    if (pace > Pace::stuck)
        report.next_visit_ms = pace == Pace::working ? 0 : retry_ms;
}

void run(ErrandMessage::Question& question)
{
    StartTransactionCommand();
    question.is_needed = pg::sparing_catalogs([&] { return is_needed_here(question); });
    CommitTransactionCommand();
}

} // namespace
} // namespace tde::workers

void tde_heap_worker_main(Datum segment_handle)
{
    using namespace tde::workers;
    pqsignal(SIGTERM, die);
    BackgroundWorkerUnblockSignals();
    dsm_segment* segment = dsm_attach(DatumGetUInt32(segment_handle));
    if (segment == nullptr)
        return; // whoever asked has gone
    auto& message = *static_cast<ErrandMessage*>(dsm_segment_address(segment));
    log_only_new_errors(message);
    override_settings();
    BackgroundWorkerInitializeConnectionByOid(message.database, InvalidOid,
                                              BGWORKER_BYPASS_ALLOWCONN);
    if (auto* report = std::get_if<ErrandMessage::Upkeep>(&message.task))
        run(*report);
    if (auto* question = std::get_if<ErrandMessage::Question>(&message.task))
        run(*question);
    message.is_done = true;
}
