// The primary's side: it asks, and collects the answers.

#include "tdeoutput/audit/standby_keys.hpp"
#include "tdeoutput/keys/key_cache.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/nap.hpp"
#include "tdeoutput/pg/own_messages.hpp"

extern "C" {
#include "common/ip.h"
#include "libpq/libpq-be.h"
#include "replication/walsender.h"
#include "utils/guc.h"
#include "utils/timestamp.h"
}

namespace tde::audit {
namespace {

struct Answer : KeyAnswer {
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
    const std::optional<KeyAnswer> parsed = KeyAnswer::parse(value);
    if (!parsed)
        return;
    const Answer answer{*parsed, name_own_client()};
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

std::span<StandbyVerdict> list_standbys()
{
    const std::span<horizon::Sender> senders = horizon::list_senders();
    auto* standbys = pg::allocate<StandbyVerdict>(senders.size());
    std::size_t count = 0;
    for (const horizon::Sender& sender : senders)
        if (sender.may_be_standby())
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
    standby->trouble = answer.trouble();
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
    KeyQuestion::Header header;
    memset(&header, 0, sizeof header);
    header.database = MyDatabaseId;
    pg::run_core("could not ask the standbys", [&] { header.number = keys::random_key_id(); });
    XLogFlush(pg::log_own_message(
        pg::Reader::standby, KeyQuestion::prefix,
        {bytes_at(&header, sizeof header), principal.bytes(), bytes_of(principal.locator())}));

    const TimestampTz deadline = GetCurrentTimestamp() + seconds_for_answers * USECS_PER_SEC;
    do {
        pg::nap(poll_ms);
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
