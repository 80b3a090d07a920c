// A worker stays in its database for about a second. DROP DATABASE and template copies wait five
// for other sessions to leave, so they never fail for its sake.

#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/workers/errand.hpp"
#include "tdeoutput/workers/rekeying.hpp"

extern "C" {
#include "catalog/pg_database.h"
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

void run(ErrandMessage::Upkeep& report)
{
    StartTransactionCommand();
    let_owner_end_us();
    const Oid store = keys::key_store_oid();
    report = {OidIsValid(store), -1, pg::no_horizon};
    const bool is_locked =
        report.has_key_store && ConditionalLockRelationOid(store, keys::lock_to_add_keys);
    if (is_locked) {
        pgstat_report_activity(STATE_RUNNING, "erasing retired keys");
        Relation relation = keys::open_key_store(NoLock);
        report.awaited_horizon = keys::erase_retired_keys(relation);
        table_close(relation, NoLock);
    }
    CommitTransactionCommand();

    if (is_locked) {
        pgstat_report_activity(STATE_RUNNING, "re-keying");
        if (const Pace pace = advance_rekeyings(); pace != Pace::finished)
            report.next_visit_ms = pace == Pace::working ? 0 : retry_ms;
    } else if (report.has_key_store) {
        report.next_visit_ms = retry_ms; // a rotation is under way
    }
}

void run(ErrandMessage::Question& question)
{
    StartTransactionCommand();
    if (OidIsValid(keys::key_store_oid())) {
        SnapshotData with_open_work;
        InitDirtySnapshot(with_open_work);
        Relation store = keys::open_key_store(AccessShareLock);
        const auto is_wrapped_by_it = [&](const KeyRecord& record) {
            return record.provider() == question.provider &&
                   (question.name[0] == '\0' ? !record.is_erased()
                                             : record.principal_name() == question.name.data());
        };
        question.is_needed = !keys::read_keys(store, is_wrapped_by_it, &with_open_work).empty();
        table_close(store, AccessShareLock);
    }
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
    override_settings();
    BackgroundWorkerInitializeConnectionByOid(message.database, InvalidOid,
                                              BGWORKER_BYPASS_ALLOWCONN);
    if (auto* report = std::get_if<ErrandMessage::Upkeep>(&message.task))
        run(*report);
    if (auto* question = std::get_if<ErrandMessage::Question>(&message.task))
        run(*question);
    message.is_done = true;
}
