// Whether the connected standbys can fetch a database's principal key. A primary has no way into a
// standby but WAL, so it asks there. The standby tries its provider, and answers by connecting as
// its walreceiver does, with the answer in a setting. So it needs no set-up and no new credential.
#pragma once

#include "tdeoutput/core/formats/standby_messages.hpp"
#include "tdeoutput/horizon/senders.hpp"
#include "tdeoutput/pg/shared_memory.hpp"

namespace tde::audit {

// Its value is a KeyAnswer.
inline constexpr const char* answer_setting = "tde_heap.standby_answer";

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
