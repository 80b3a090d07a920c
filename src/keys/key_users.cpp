#include "tdeoutput/keys/key_users.hpp"

#include "tdeoutput/horizon/own_horizon.hpp"
#include "tdeoutput/jobs/worker.hpp"
#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/errors.hpp"

extern "C" {
PGDLLEXPORT void tde_heap_question_main(Datum argument);
}

namespace tde::keys {
namespace {

struct Question : jobs::WorkerMessage {
    ProviderType provider;
    std::array<char, KeyRecord::max_name_size + 1> name; // if empty, the answer fills it in
    bool is_needed;
    bool only_if_lost = false;
    // The row of its principal record, since a record's locator is known only to its process.
    std::array<char, sizeof(KeyRecord) + KeyRecord::max_locator_size> principal_row{};
    std::size_t principal_row_size = 0;
};

void note_principal_row(Relation store, Question& question)
{
    const auto is_wanted = [&](const KeyRecord& record) {
        return record.is_principal() && record.provider() == question.provider;
    };
    for (const StoredKey& key : read_keys(store, is_wanted)) {
        char* row = question.principal_row.data();
        char* end = std::ranges::copy(text_of(key.record.bytes()), row).out;
        question.principal_row_size = std::ranges::copy(key.record.locator(), end).out - row;
    }
}

// From the place that the record notes, which the settings may have left.
bool is_within_reach(const KeyRecord& record)
{
    Failure ignored;
    return !record.locator().empty() &&
           attempt(ignored, [&] { std::ignore = examine_principal_key(record); });
}

bool is_needed_here(Question& question)
{
    if (!OidIsValid(key_store_oid()))
        return false;
    SnapshotData with_open_work;
    InitDirtySnapshot(with_open_work);
    Relation store = open_key_store(AccessShareLock);
    const auto is_wrapped_by_it = [&](const KeyRecord& record) {
        return record.provider() == question.provider && !record.is_erased() &&
               (question.name[0] == '\0' || record.principal_name() == question.name.data());
    };
    const std::span<StoredKey> keys = read_keys(store, is_wrapped_by_it, &with_open_work);
    note_principal_row(store, question);
    table_close(store, AccessShareLock);
    if (const auto live = std::ranges::find_if(keys, is_principal);
        question.only_if_lost && live != keys.end() && is_within_reach(live->record))
        return false;
    if (!keys.empty())
        keys.front().record.principal_name().copy(question.name.data(), KeyRecord::max_name_size);
    return !keys.empty();
}

// Nothing if no worker is free.
std::optional<Question> ask(Oid database, const char* name, bool only_if_lost = false)
{
    Question question{{.database = database}, provider_for_new_keys().type, {}, {}, only_if_lost};
    in_utf8(name).copy(question.name.data(), KeyRecord::max_name_size);
    if (database == MyDatabaseId) {
        question.is_needed = is_needed_here(question);
        question.is_done = true;
        return question;
    }
    const auto worker = jobs::Worker::start("tde_heap_question_main", question);
    return worker ? std::optional(worker->finish<Question>()) : std::nullopt;
}

Answer answer_in(const std::optional<Question>& reply)
{
    if (!reply)
        return Answer::no_worker;
    if (reply->is_needed)
        return Answer::needed;
    return reply->is_done ? Answer::not_needed : Answer::failed;
}

} // namespace

Answer ask_whether_needed(Oid database, const char* name)
{
    return answer_in(ask(database, name));
}

Answer ask_whether_lost(Oid database, const char* name)
{
    return answer_in(ask(database, name, /*only_if_lost=*/true));
}

// We call the provider ourselves, since a worker lacks this session's settings.
Answer ask_whether_in_use(Oid database, const char* name)
{
    std::optional<Question> reply = ask(database, name);
    if (!reply || answer_in(reply) != Answer::not_needed)
        return answer_in(reply);
    const std::string_view utf8_name = in_utf8(name);
    bool is_alias = false;
    pg::run_core("could not destroy a principal key", [&] {
        const std::optional<KeyRecord> principal =
            KeyRecord::parse(bytes_at(reply->principal_row.data(), reply->principal_row_size));
        is_alias = principal && open_provider_for_new_keys()->is_alias(utf8_name, *principal);
    });
    return is_alias ? Answer::needed : Answer::not_needed;
}

const char* ask_for_needed_name(Oid database)
{
    const std::optional<Question> reply = ask(database, "");
    return reply && reply->is_needed ? pstrdup(reply->name.data()) : nullptr;
}

} // namespace tde::keys

void tde_heap_question_main(Datum argument)
{
    using namespace tde;
    auto* question = static_cast<keys::Question*>(jobs::enter_database(argument));
    if (question == nullptr)
        return;
    StartTransactionCommand();
    question->is_needed =
        horizon::sparing_catalogs([&] { return keys::is_needed_here(*question); });
    CommitTransactionCommand();
    question->is_done = true;
}
