// The standby's side: replay starts a worker for each question, and never waits for it.

#include "tdeoutput/audit/standby_keys.hpp"
#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/compat.hpp"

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

struct Question {
    QuestionHeader header;
    bool can_enter_database;
    std::size_t row_size;
    std::array<std::uint8_t, sizeof(KeyRecord) + KeyRecord::max_locator_size> row;
};

// Few, since a standby that catches up replays many old questions, and each takes a worker.
struct Desk {
    std::atomic<TimestampTz> taken_until; // in case its worker never starts
    Question question;
};
using Desks = std::array<Desk, 6>;

constexpr TimestampTz longest_stay = 60 * USECS_PER_SEC;

Desks* desks = nullptr;
void (*previous_redo)(XLogReaderState*) = nullptr;

void start_worker(ConstBytes message)
{
    const TimestampTz now = GetCurrentTimestamp();
    auto* desk =
        std::ranges::find_if(*desks, [&](const Desk& other) { return other.taken_until < now; });
    if (desk == desks->end() || message.size() < sizeof(QuestionHeader) ||
        message.size() > sizeof(QuestionHeader) + sizeof(Question::row))
        return;
    const ConstBytes row = message.subspan(sizeof(QuestionHeader));
    desk->question = {load<QuestionHeader>(message.data()), HotStandbyActive(), row.size(), {}};
    std::ranges::copy(row, desk->question.row.begin());
    desk->taken_until = now + longest_stay;

    BackgroundWorker worker = jobs::describe_worker("tde_heap key check", "tde_heap_answer_main");
    worker.bgw_main_arg = Int32GetDatum(static_cast<int32>(desk - desks->begin()));
    if (!desk->question.can_enter_database) {
        worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
        worker.bgw_start_time = BgWorkerStart_PostmasterStart;
    }
    if (!RegisterDynamicBackgroundWorker(&worker, nullptr))
        desk->taken_until = 0;
}

void redo_message(XLogReaderState* record)
{
    previous_redo(record);
    const auto* message = reinterpret_cast<const xl_logical_message*>(XLogRecGetData(record));
    if (!OidIsValid(message->dbId) && strcmp(message->message, question_prefix) == 0 &&
        WalRcvStreaming())
        start_worker(bytes_of({message->message + message->prefix_size, message->message_size}));
}

unsigned verdict_on(const Question& question)
{
    const std::optional<KeyRecord> record =
        KeyRecord::parse(ConstBytes(question.row).first(question.row_size));
    if (!record)
        return static_cast<unsigned>(Cause::unsupported);
    Failure failure;
    return attempt(failure, [&] { std::ignore = keys::examine_principal_key(*record); })
               ? has_key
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
    previous_redo = std::exchange(RmgrTable[RM_LOGICALMSG_ID].rm_redo, redo_message);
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
    const Question question = (*desks)[DatumGetInt32(argument)].question;
    before_shmem_exit([](int, Datum desk) { (*desks)[DatumGetInt32(desk)].taken_until = 0; },
                      argument);
    // A database may have settings of its own for the provider.
    if (question.can_enter_database)
        BackgroundWorkerInitializeConnectionByOid(question.header.database, InvalidOid,
                                                  BGWORKER_BYPASS_ALLOWCONN);
    send_answer(question.header.number, verdict_on(question));
}
