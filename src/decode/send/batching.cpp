#include "tdeoutput/decode/send/batching.hpp"

#include "tdeoutput/decode/settings.hpp"
#include "tdeoutput/keys/key_cache.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "access/xlogrecovery.h"
#include "libpq/libpq.h"
#include "port/pg_bswap.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "utils/timeout.h"
}

namespace tde::decode {
namespace {

constexpr std::size_t max_held_bytes = 65536;
constexpr int64 max_held_nanoseconds = 2000000;
constexpr int watch_interval_ms = 20;
constexpr std::size_t send_time_offset = 1 + 2 * sizeof(XLogRecPtr);
constexpr std::size_t keepalive_size = 1 + sizeof(XLogRecPtr) + sizeof(TimestampTz) + 1;

const PQcommMethods* socket_methods = nullptr;
XLogPageReadCB read_wal_page = nullptr;
ReorderBufferBeginCB begin_transaction = nullptr;
LogicalOutputPluginWriterWrite write_as_usual = nullptr;
TimeoutId watch_timer;

struct Batch {
    LogicalDecodingContext* context = nullptr; // null while the walsender is not decoding
    std::size_t bytes = 0;
    int64 deadline = 0;
    uint64 send_time = 0; // as the walsender last wrote it
    bool must_drain = false;
    bool has_woken_consumer = false; // for the current transaction
    bool is_reading_wal = false;
    bool is_watched = false;
    XLogRecPtr position = InvalidXLogRecPtr; // valid while it is ahead of the walsender's own
    XLogRecPtr wal_end = InvalidXLogRecPtr;
} batch;

// Good to a few milliseconds, and cheap enough to read for every row.
int64 coarse_now()
{
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * int64{1000000000} + now.tv_nsec;
}

// As sent_lsn of pg_stat_replication.
void show_position()
{
    if (batch.position == InvalidXLogRecPtr)
        return;
    SpinLockAcquire(&MyWalSnd->mutex);
    MyWalSnd->sentPtr = batch.position;
    SpinLockRelease(&MyWalSnd->mutex);
}

// Without a backlog, a transaction's first message goes at once, so that the consumer wakes while
// we work, and so does its last.
bool is_within_transaction()
{
    return batch.has_woken_consumer && !batch.context->end_xact;
}

// Only while the walsender has more to do at once: within a transaction, or with WAL left to read.
// Reading a page is where it waits for WAL or for standbys, and it flushes before it does.
bool is_holding()
{
    return batch.bytes > 0 && batch.bytes < max_held_bytes && !batch.must_drain &&
           !batch.is_reading_wal && batch.context != nullptr && settings::batch_sends &&
           (is_within_transaction() || is_flushed(batch.context->reader->EndRecPtr + 1));
}

// Any look-up may wait for a catalog's lock, and no hook tells. This runs in the timer's signal
// handler, but acts only if that has interrupted the sleep itself, where no state is half changed.
void send_if_waiting_for_lock()
{
    constexpr uint32 class_mask = 0xFF000000;
    if ((*my_wait_event_info & class_mask) == PG_WAIT_LOCK)
        send_batch();
}

void start_watching()
{
    if (!std::exchange(batch.is_watched, true))
        enable_timeout_every(watch_timer,
                             TimestampTzPlusMilliseconds(GetCurrentTimestamp(), watch_interval_ms),
                             watch_interval_ms);
}

void stop_watching()
{
    if (std::exchange(batch.is_watched, false))
        disable_timeout(watch_timer, false);
}

int flush_if_writable()
{
    batch.must_drain |= batch.bytes > 0 && coarse_now() >= batch.deadline;
    batch.has_woken_consumer &= HistoricSnapshotActive();
    if (is_holding()) {
        if (batch.context->end_xact)
            start_watching();
        return 0;
    }
    batch.has_woken_consumer = HistoricSnapshotActive();
    show_position();
    const int status = socket_methods->flush_if_writable();
    batch.must_drain = socket_methods->is_send_pending();
    batch.bytes = 0;

    return status;
}

bool is_send_pending()
{
    keys::KeyCache::forget_if_told(); // a walsender asks this before each sleep
    return socket_methods->is_send_pending() && !is_holding();
}

void put_message(char type, const char* message, std::size_t size)
{
    std::array<std::uint8_t, keepalive_size> keepalive;
    if (type == 'd' && size == keepalive_size && message[0] == 'k') {
        memcpy(keepalive.data(), message, size);
        const XLogRecPtr position = pg_ntoh64(load<uint64>(&keepalive[1]));
        store<uint64>(&keepalive[1], pg_hton64(std::max(position, batch.position)));
        message = text_of(keepalive).data();
    }
    socket_methods->putmessage_noblock(type, message, size);
    if (batch.bytes == 0)
        batch.deadline = coarse_now() + max_held_nanoseconds;
    batch.bytes += size;
    // Anything but WAL data is a keepalive or the end of the stream, which someone is waiting for.
    batch.must_drain |= type != 'd' || size == 0 || message[0] != 'w';
}

// For each message the walsender reads the clock, and asks whether to flush and to hear the
// consumer. Within a batch the answers are known.
void write_message(LogicalDecodingContext* context, XLogRecPtr lsn, TransactionId xid, bool is_last)
{
    const StringInfoData& out = *context->out;
    auto* send_time = reinterpret_cast<std::uint8_t*>(out.data) + send_time_offset;
    if (!context->end_xact && batch.bytes + out.len < max_held_bytes && is_holding() &&
        coarse_now() < batch.deadline) {
        store(send_time, batch.send_time);
        socket_methods->putmessage_noblock('d', out.data, out.len);
        batch.bytes += out.len;
        return;
    }
    write_as_usual(context, lsn, xid, is_last);
    batch.send_time = load<uint64>(send_time);
}

int read_page(XLogReaderState* reader, XLogRecPtr page, int size, XLogRecPtr record, char* out)
{
    if (!is_flushed(page + size))
        stop_watching();
    batch.is_reading_wal = true;
    const int count = read_wal_page(reader, page, size, record, out);
    batch.is_reading_wal = false;
    return count;
}

// DDL can take long to replay without any callback, as a table rewrite does.
void begin(ReorderBuffer* reorder, ReorderBufferTXN* transaction)
{
    if (rbtxn_has_catalog_changes(transaction))
        send_batch();
    begin_transaction(reorder, transaction);
}

struct BatchOwner {
    LogicalDecodingContext* context;

    explicit BatchOwner(LogicalDecodingContext* owner) noexcept : context(owner) {}
    BatchOwner(const BatchOwner&) = delete;
    BatchOwner& operator=(const BatchOwner&) = delete;
    BatchOwner(BatchOwner&&) = delete;
    BatchOwner& operator=(BatchOwner&&) = delete;
    ~BatchOwner()
    {
        if (batch.context != context)
            return;
        stop_watching();
        batch = {};
    }
};

} // namespace

void batch_sends(LogicalDecodingContext* context)
{
    // A walsender can also run the SQL functions, which send nothing themselves.
    if (!am_walsender || IsTransactionOrTransactionBlock())
        return;
    if (socket_methods == nullptr) {
        static PQcommMethods methods = *PqCommMethods;
        methods.flush_if_writable = flush_if_writable;
        methods.is_send_pending = is_send_pending;
        methods.putmessage_noblock = put_message;
        socket_methods = std::exchange(PqCommMethods, &methods);
        watch_timer = RegisterTimeout(USER_TIMEOUT, send_if_waiting_for_lock);
    }
    pg::make_owned<BatchOwner>(context->context, context);
    read_wal_page = std::exchange(context->reader->routine.page_read, read_page);
    begin_transaction = std::exchange(context->reorder->begin, begin);
    write_as_usual = std::exchange(context->write, write_message);
    batch = {.context = context};
}

bool is_batching(const LogicalDecodingContext* context)
{
    return context == batch.context && settings::batch_sends;
}

bool is_consumer_idle(const LogicalDecodingContext* context)
{
    constexpr XLogRecPtr small_transaction_size = 512;
    return is_batching(context) && !is_flushed(context->reader->EndRecPtr + small_transaction_size);
}

bool is_flushed(XLogRecPtr end)
{
    if (end > batch.wal_end)
        batch.wal_end =
            RecoveryInProgress() ? GetXLogReplayRecPtr(nullptr) : GetFlushRecPtr(nullptr);
    return end <= batch.wal_end;
}

void report_position(XLogRecPtr position)
{
    batch.position = position;
}

void send_batch()
{
    if (batch.bytes == 0 || batch.context == nullptr)
        return;
    batch.must_drain = true;
    flush_if_writable();
}

void note_work()
{
    // The server finds a lost connection by itself.
    if (batch.bytes > 0 && coarse_now() >= batch.deadline)
        flush_if_writable();
}

} // namespace tde::decode
