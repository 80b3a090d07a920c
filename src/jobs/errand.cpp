#include "tdeoutput/jobs/errand.hpp"

#include "tdeoutput/keys/key_store.hpp"

extern "C" {
#include "catalog/pg_database.h"
}

namespace tde::workers {

BackgroundWorker describe_worker(const char* type, const char* function)
{
    BackgroundWorker worker{};
    strlcpy(worker.bgw_name, type, sizeof worker.bgw_name);
    strlcpy(worker.bgw_type, type, sizeof worker.bgw_type);
    strlcpy(worker.bgw_library_name, "tdeoutput", sizeof worker.bgw_library_name);
    strlcpy(worker.bgw_function_name, function, sizeof worker.bgw_function_name);
    worker.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
    worker.bgw_start_time = BgWorkerStart_ConsistentState;
    worker.bgw_restart_time = BGW_NEVER_RESTART;
    return worker;
}

bool is_needed_here(const ErrandMessage::Question& question)
{
    if (!OidIsValid(keys::key_store_oid()))
        return false;
    SnapshotData with_open_work;
    InitDirtySnapshot(with_open_work);
    Relation store = keys::open_key_store(AccessShareLock);
    const auto is_wrapped_by_it = [&](const KeyRecord& record) {
        return record.provider() == question.provider &&
               (question.name[0] == '\0' ? !record.is_erased()
                                         : record.principal_name() == question.name.data());
    };
    const bool is_needed = !keys::read_keys(store, is_wrapped_by_it, &with_open_work).empty();
    table_close(store, AccessShareLock);
    return is_needed;
}

std::optional<Errand> Errand::start(const ErrandMessage& message)
{
    dsm_segment* segment = dsm_create(sizeof message, 0);
    new (dsm_segment_address(segment)) ErrandMessage(message);
    BackgroundWorker worker = describe_worker("tde_heap worker", "tde_heap_worker_main");
    worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment));
    worker.bgw_notify_pid = MyProcPid;
    BackgroundWorkerHandle* handle = nullptr;
    if (RegisterDynamicBackgroundWorker(&worker, &handle))
        return Errand(segment, handle);
    dsm_detach(segment);
    return std::nullopt;
}

bool Errand::is_running() const
{
    pid_t pid = 0;
    return GetBackgroundWorkerPid(worker_, &pid) != BGWH_STOPPED;
}

ErrandMessage Errand::finish() const
{
    WaitForBackgroundWorkerShutdown(worker_);
    const ErrandMessage message = *static_cast<ErrandMessage*>(dsm_segment_address(segment_));
    dsm_detach(segment_);
    pfree(worker_);
    return message;
}

std::span<DatabaseEntry> list_databases()
{
    StringInfoData found;
    initStringInfo(&found);
    Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    TableScanDesc scan = table_beginscan(catalog, snapshot, 0, nullptr);
    while (HeapTuple tuple = heap_getnext(scan, ForwardScanDirection)) {
        auto* row = reinterpret_cast<Form_pg_database>(GETSTRUCT(tuple));
        const DatabaseEntry entry{row->oid, row->datname};
        if (!database_is_invalid_form(row))
            appendBinaryStringInfo(&found, reinterpret_cast<const char*>(&entry), sizeof entry);
    }
    table_endscan(scan);
    UnregisterSnapshot(snapshot);
    table_close(catalog, AccessShareLock);
    return {reinterpret_cast<DatabaseEntry*>(found.data), found.len / sizeof(DatabaseEntry)};
}

} // namespace tde::workers
