// Whether the connected standbys can fetch a database's principal key. A primary has no way into a
// standby but WAL, so it asks there. The standby tries its provider, and answers by connecting as
// its walreceiver does, with the answer in a setting. So it needs no set-up and no new credential.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/horizon/senders.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::audit {

// A logical message of no database, which no slot decodes and no user can write. The principal
// record follows this, and wraps no key in use.
inline constexpr const char* question_prefix = "tde_heap key question";
struct QuestionHeader {
    std::uint64_t number; // random
    Oid database;
};

// Its value is the question's number, "_", and the number of the Cause or `has_key`.
inline constexpr const char* answer_setting = "tde_heap.standby_answer";
inline constexpr unsigned has_key = 255;

inline constexpr int seconds_for_answers = 5;

struct StandbyVerdict {
    horizon::ClientName name;
    bool has_answered;
    std::optional<Cause> trouble;
};

// On a primary. In the current memory context.
std::span<StandbyVerdict> ask_standbys(const KeyRecord& principal);
extern const pg::SharedArea answers_area;
void define_settings();

// On a standby. While preloading only.
void listen_for_questions();
extern const pg::SharedArea questions_area;

} // namespace tde::audit
