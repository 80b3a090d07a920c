// A short-lived background worker in one database, with a message that it shares with its starter.
// DROP DATABASE and template copies wait five seconds for other sessions to leave, so a worker that
// stays for one never makes them fail.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
}

namespace tde::jobs {

// The start of every message.
struct WorkerMessage {
    Oid database;
    bool is_done = false; // the worker sets it last
    // A hash of the error that ended the last worker. The same error is not logged again.
    uint32 error_hash = 0;
};

class Worker {
public:
    // `main` is the symbol of the worker's function. Nothing if the server has no worker slot free.
    template <std::derived_from<WorkerMessage> Message>
    static std::optional<Worker> start(const char* main, const Message& message)
    {
        dsm_segment* segment = dsm_create(sizeof message, 0);
        new (dsm_segment_address(segment)) Message(message);
        return start_with(main, segment);
    }

    [[nodiscard]] bool is_running() const;

    // Waits for the worker's exit.
    template <std::derived_from<WorkerMessage> Message>
    [[nodiscard]] Message finish() const
    {
        WaitForBackgroundWorkerShutdown(handle_);
        const Message message = *static_cast<Message*>(dsm_segment_address(segment_));
        dsm_detach(segment_);
        pfree(handle_);
        return message;
    }

private:
    static std::optional<Worker> start_with(const char* main, dsm_segment* segment);
    Worker(dsm_segment* segment, BackgroundWorkerHandle* handle)
        : segment_(segment), handle_(handle)
    {
    }

    dsm_segment* segment_;
    BackgroundWorkerHandle* handle_;
};

// The first call of a worker's function, with its argument. Null if the starter has gone.
WorkerMessage* enter_database(Datum argument);

// In its place, for a worker that shares no message.
void connect_to(Oid database);

void sleep_until(TimestampTz time);

BackgroundWorker describe_worker(const char* type, const char* function);

} // namespace tde::jobs
