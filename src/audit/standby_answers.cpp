// The standby's side: replay starts a worker for each question, and never waits for it.

#include "tdeoutput/audit/standby_keys.hpp"
#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/own_messages.hpp"

extern "C" {
#include "access/xlogrecovery.h"
#include "replication/walreceiver.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

PGDLLEXPORT void tde_heap_answer_main(Datum argument);
}

namespace tde::audit {
namespace {

// Few, since a standby that catches up replays many old questions, and each takes a worker.
struct Desk {
    std::atomic<TimestampTz> taken_until; // in case its worker never starts
    KeyQuestion question;
    bool can_enter_database;
};
using Desks = std::array<Desk, 6>;

constexpr TimestampTz longest_stay = 60 * USECS_PER_SEC;

Desks* desks = nullptr;

void start_worker(ConstBytes message)
{
    const TimestampTz now = GetCurrentTimestamp();
    auto* desk =
        std::ranges::find_if(*desks, [&](const Desk& other) { return other.taken_until < now; });
    const std::optional<KeyQuestion> question = KeyQuestion::parse(message);
    if (desk == desks->end() || !question || !WalRcvStreaming())
        return;
    desk->question = *question;
    desk->can_enter_database = HotStandbyActive();
    desk->taken_until = now + longest_stay;

    BackgroundWorker worker = jobs::describe_worker("tde_heap key check", "tde_heap_answer_main");
    worker.bgw_main_arg = Int32GetDatum(static_cast<int32>(desk - desks->begin()));
    if (!desk->can_enter_database) {
        worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
        worker.bgw_start_time = BgWorkerStart_PostmasterStart;
    }
    if (!RegisterDynamicBackgroundWorker(&worker, nullptr))
        desk->taken_until = 0;
}

unsigned verdict_on(const KeyQuestion& question)
{
    const std::optional<KeyRecord> record = question.principal();
    if (!record)
        return static_cast<unsigned>(Cause::unsupported);
    Failure failure;
    return attempt(failure, [&] { std::ignore = keys::examine_principal_key(*record); })
               ? KeyAnswer::has_key
               : static_cast<unsigned>(failure.cause);
}

// In either form of a connection string, the last value of a keyword counts.
const char* connection_with(const char* answer)
{
    const std::string_view base = PrimaryConnInfo;
    if (!base.starts_with("postgresql://") && !base.starts_with("postgres://"))
        return psprintf("%s options='-c%s=%s'", PrimaryConnInfo, answer_setting, answer);
    const char* separator = base.find('?') == std::string_view::npos ? "?" : "&";
    return psprintf("%s%soptions=-c%s%%3D%s", PrimaryConnInfo,
                    base.ends_with('?') || base.ends_with('&') ? "" : separator, answer_setting,
                    answer);
}

void send_answer(std::uint64_t number, unsigned verdict)
{
    load_file("libpqwalreceiver", false);
    char* error = nullptr;
    WalReceiverConn* connection = pg::connect_as_standby(
        WalReceiverFunctions->walrcv_connect,
        connection_with(psprintf("%llu_%u", static_cast<unsigned long long>(number), verdict)),
        *cluster_name != '\0' ? cluster_name : "walreceiver", &error);
    if (connection != nullptr)
        walrcv_disconnect(connection);
    else
        ereport(LOG,
                errmsg("could not tell the primary whether this standby has a key: %s", error));
}

} // namespace

void listen_for_questions()
{
    pg::on_replay_of(KeyQuestion::prefix, start_worker);
}

constexpr pg::SharedArea questions_area{
    .name = "tde_heap standby questions",
    .size = [] { return sizeof(Desks); },
    .adopt = [](void* memory) { desks = static_cast<Desks*>(memory); },
    .initialize = nullptr};

} // namespace tde::audit

void tde_heap_answer_main(Datum argument)
{
    using namespace tde::audit;
    pqsignal(SIGTERM, die);
    BackgroundWorkerUnblockSignals();
    const Desk& own_desk = (*desks)[DatumGetInt32(argument)];
    const tde::KeyQuestion question = own_desk.question;
    before_shmem_exit([](int, Datum desk) { (*desks)[DatumGetInt32(desk)].taken_until = 0; },
                      argument);
    // A database may have settings of its own for the provider.
    if (own_desk.can_enter_database)
        BackgroundWorkerInitializeConnectionByOid(question.header.database, InvalidOid,
                                                  BGWORKER_BYPASS_ALLOWCONN);
    send_answer(question.header.number, verdict_on(question));
}
