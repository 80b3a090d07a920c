// A short-lived background worker in one database, with a message that it shares with its starter.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/horizon/slots.hpp"

extern "C" {
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
}

namespace tde::workers {

struct ErrandMessage {
    Oid database;
    bool is_done = false; // stays so after an error
    // A hash of the error that ended the last worker. The same error is not logged again.
    uint32 error_hash = 0;

    // Erasure and re-keying. On a standby, only the check.
    struct Upkeep {
        bool checks_principal_key;
        bool has_key_store = false;
        bool is_stuck = false;  // all re-keyings that are left have failed
        int next_visit_ms = -1; // negative if no work is left
        pg::WideXid awaited_horizon = pg::no_horizon;
    };
    // Does the database need this principal key or, if the name is empty, any of that provider?
    struct Question {
        ProviderType provider;
        std::array<char, KeyRecord::max_name_size + 1> name;
        bool is_needed;
    };
    std::variant<Upkeep, Question> task;
};

// Answers for the current database, within a transaction.
bool is_needed_here(const ErrandMessage::Question& question);

class Errand {
public:
    // Nothing if the server has no worker slot free.
    static std::optional<Errand> start(const ErrandMessage& message);

    [[nodiscard]] bool is_running() const;
    // Waits for the worker's exit.
    [[nodiscard]] ErrandMessage finish() const;

private:
    Errand(dsm_segment* segment, BackgroundWorkerHandle* worker)
        : segment_(segment), worker_(worker)
    {
    }

    dsm_segment* segment_;
    BackgroundWorkerHandle* worker_;
};

BackgroundWorker describe_worker(const char* type, const char* function);

struct DatabaseEntry {
    Oid oid;
    NameData name;
};

// Without those that are half dropped. In the current memory context.
std::span<DatabaseEntry> list_databases();

} // namespace tde::workers
