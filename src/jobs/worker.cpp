#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/pg/nap.hpp"

extern "C" {
#include "catalog/pg_database.h"
#include "common/hashfn.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
}

namespace tde::jobs {
namespace {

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
void log_only_new_errors(WorkerMessage& message)
{
    static WorkerMessage* shared = &message;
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

} // namespace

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

std::optional<Worker> Worker::start_with(const char* main, dsm_segment* segment)
{
    BackgroundWorker worker = describe_worker("tde_heap worker", main);
    worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment));
    worker.bgw_notify_pid = MyProcPid;
    BackgroundWorkerHandle* handle = nullptr;
    if (RegisterDynamicBackgroundWorker(&worker, &handle))
        return Worker(segment, handle);
    dsm_detach(segment);
    return std::nullopt;
}

bool Worker::is_running() const
{
    pid_t pid = 0;
    return GetBackgroundWorkerPid(handle_, &pid) != BGWH_STOPPED;
}

WorkerMessage* enter_database(Datum argument)
{
    pqsignal(SIGTERM, die);
    BackgroundWorkerUnblockSignals();
    dsm_segment* segment = dsm_attach(DatumGetUInt32(argument));
    if (segment == nullptr)
        return nullptr;
    auto* message = static_cast<WorkerMessage*>(dsm_segment_address(segment));
    log_only_new_errors(*message);
    connect_to(message->database);
    return message;
}

void connect_to(Oid database)
{
    override_settings();
    BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
    StartTransactionCommand();
    let_owner_end_us();
    CommitTransactionCommand();
}

void sleep_until(TimestampTz time)
{
    while (const long delay = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), time)) {
        pg::nap(delay);
    }
}

} // namespace tde::jobs
