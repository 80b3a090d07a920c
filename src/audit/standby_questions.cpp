// The primary's side: it asks, and collects the answers.

#include "tdeoutput/audit/standby_keys.hpp"
#include "tdeoutput/keys/key_cache.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "access/xloginsert.h"
#include "common/ip.h"
#include "libpq/libpq-be.h"
#include "replication/walsender.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/timestamp.h"
}

#include <charconv>

namespace tde::audit {
namespace {

struct Answer {
    std::uint64_t number;
    unsigned verdict;
    horizon::ClientName name;
};

// The latest ones. Each asker looks for its own many times a second.
struct Answers {
    slock_t lock;
    std::size_t count;
    std::array<Answer, 256> ring;
};

Answers* answers = nullptr;

// As horizon::name_client_of() names the standby's other connection.
horizon::ClientName name_own_client()
{
    std::array<char, NI_MAXHOST> host{};
    pg_getnameinfo_all(&MyProcPort->raddr.addr, static_cast<int>(MyProcPort->raddr.salen),
                       host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    const char* application = MyProcPort->application_name;
    horizon::ClientName name{};
    snprintf(name.data(), name.size(), "%.*s at %s", NAMEDATALEN - 1,
             application != nullptr ? application : "", host.data());
    return name;
}

// Only a role with REPLICATION gets this far, and only one that reads WAL knows the number.
void take_answer(const char* value, void* /*extra*/)
{
    if (answers == nullptr || !am_walsender || am_db_walsender || MyProcPort == nullptr)
        return;
    const char* end = value + strlen(value);
    Answer answer{};
    const char* rest = std::from_chars(value, end, answer.number).ptr;
    if (*rest != '_' || std::from_chars(rest + 1, end, answer.verdict).ec != std::errc())
        return;
    answer.name = name_own_client();
    SpinLockAcquire(&answers->lock);
    answers->ring[answers->count++ % answers->ring.size()] = answer;
    SpinLockRelease(&answers->lock);
}

std::optional<Answer> claim_answer(std::uint64_t number)
{
    std::optional<Answer> found;
    SpinLockAcquire(&answers->lock);
    if (const auto* answer = std::ranges::find(answers->ring, number, &Answer::number);
        answer != answers->ring.end())
        found = std::exchange(answers->ring[answer - answers->ring.begin()], {});
    SpinLockRelease(&answers->lock);
    return found;
}

// The server's own routine would name our database, whose slots would then decode it.
void log_question(const QuestionHeader& header, const KeyRecord& principal)
{
    StringInfoData text;
    initStringInfo(&text);
    const std::size_t prefix_size = strlen(question_prefix) + 1;
    for (const std::string_view part : {std::string_view(question_prefix, prefix_size),
                                        {reinterpret_cast<const char*>(&header), sizeof header},
                                        text_of(principal.bytes()),
                                        principal.locator()})
        if (!part.empty())
            appendBinaryStringInfo(&text, part.data(), static_cast<int>(part.size()));
    xl_logical_message message;
    memset(&message, 0, sizeof message);
    message.prefix_size = prefix_size;
    message.message_size = text.len - prefix_size;
    XLogBeginInsert();
    XLogRegisterData(reinterpret_cast<char*>(&message), SizeOfLogicalMessage);
    XLogRegisterData(text.data, text.len);
    XLogFlush(XLogInsert(RM_LOGICALMSG_ID, XLOG_LOGICAL_MESSAGE));
}

// Only a client's first report shows what it is, and a standby may stream long without one.
bool may_be_standby(const horizon::Sender& sender)
{
    return sender.client == horizon::Sender::Client::standby || sender.is_silent;
}

std::span<StandbyVerdict> list_standbys()
{
    const std::span<horizon::Sender> senders = horizon::list_senders();
    auto* standbys = pg::allocate<StandbyVerdict>(senders.size());
    std::size_t count = 0;
    for (const horizon::Sender& sender : senders)
        if (may_be_standby(sender))
            standbys[count++] = {horizon::name_client_of(sender.pid), false, std::nullopt};
    return {standbys, count};
}

// Namesakes cannot be told apart, but each must answer.
void note_answer(std::span<StandbyVerdict> standbys, const Answer& answer)
{
    const auto standby = std::ranges::find_if(standbys, [&](const StandbyVerdict& candidate) {
        return !candidate.has_answered && candidate.name == answer.name;
    });
    if (standby == standbys.end())
        return;
    standby->has_answered = true;
    if (answer.verdict != has_key)
        standby->trouble =
            static_cast<Cause>(std::min(answer.verdict, static_cast<unsigned>(Cause::internal)));
}

} // namespace

std::span<StandbyVerdict> ask_standbys(const KeyRecord& principal)
{
    constexpr long poll_ms = 10;
    if (answers == nullptr || RecoveryInProgress())
        return {};
    const std::span<StandbyVerdict> standbys = list_standbys();
    if (standbys.empty())
        return {};
    QuestionHeader header;
    memset(&header, 0, sizeof header);
    header.database = MyDatabaseId;
    pg::run_core("could not ask the standbys", [&] { header.number = keys::random_key_id(); });
    log_question(header, principal);

    const TimestampTz deadline = GetCurrentTimestamp() + seconds_for_answers * USECS_PER_SEC;
    do {
        WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, poll_ms,
                  PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
        while (const std::optional<Answer> answer = claim_answer(header.number))
            note_answer(standbys, *answer);
    } while (!std::ranges::all_of(standbys, &StandbyVerdict::has_answered) &&
             GetCurrentTimestamp() < deadline);
    return standbys;
}

constexpr pg::SharedArea answers_area{
    .name = "tde_heap standby answers",
    .size = [] { return sizeof(Answers); },
    .adopt = [](void* memory) { answers = static_cast<Answers*>(memory); },
    .initialize = [] { SpinLockInit(&answers->lock); }};

void define_settings()
{
    static char* answer = nullptr;
    DefineCustomStringVariable(answer_setting, "How a standby answers tdeoutput.check().", nullptr,
                               &answer, "", PGC_BACKEND,
                               GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, nullptr,
                               take_answer, nullptr);
}

} // namespace tde::audit
