#include "tdeoutput/decode/stream.hpp"

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::decode {

// Lives in the server's transaction for one replay, whose end it notices, errors included.
struct Replay {
    MemoryContextCallback on_reset;
    Stream* stream; // null if that went first
};

namespace {

Stream* newest_stream = nullptr;

void end_replay(void* argument)
{
    Stream* stream = static_cast<Replay*>(argument)->stream;
    if (stream == nullptr)
        return;
    stream->replay = nullptr;
    stream->question = nullptr;
    stream->values.clear();
    // An error left the callback, and a walsender may keep the context long after that.
    if (!std::exchange(stream->is_in_callback, false))
        return;
    stream->wipe_keys();
    // The server's SQL functions leave the segment open, until a session that retries can open no
    // file at all. A reader that goes on opens it again.
    if (XLogReaderState* reader = stream->context->reader; reader->seg.ws_file >= 0)
        reader->routine.segment_close(reader);
}

void invalidate_table(Datum /*argument*/, Oid relation)
{
    for (Stream* stream = newest_stream; stream != nullptr; stream = stream->older)
        stream->tables.invalidate(relation);
}

void invalidate_all_tables(Datum argument, int /*cache*/, uint32 /*hash*/)
{
    invalidate_table(argument, InvalidOid);
}

void note_membership_change(Datum /*argument*/, int /*cache*/, uint32 /*hash*/)
{
    for (Stream* stream = newest_stream; stream != nullptr; stream = stream->older)
        stream->memberships.note_change();
}

void watch_catalogs()
{
    static bool is_watching = false;
    if (std::exchange(is_watching, true))
        return;
    pg::watch_publishing(invalidate_table, invalidate_all_tables);
    CacheRegisterSyscacheCallback(TYPEOID, invalidate_all_tables, 0); // for our encoders
    CacheRegisterSyscacheCallback(PUBLICATIONRELMAP, note_membership_change, 0);
}

} // namespace

Stream::Stream(LogicalDecodingContext* context, SlotStats* stats)
    : context(context), original(*context->reorder), packs(context, pack_prefix()),
      memberships(context), stats(*stats), tables(context, formats), older(newest_stream)
{
    const Bytes prefix = bytes_at(message_prefix.data(), message_prefix.size() - 1);
    fill_random(prefix);
    for (std::uint8_t& byte : prefix)
        byte |= 0x80; // no NUL
    for (const FormatKind* kind : format_kinds())
        formats.push_back(kind->create(*this));
    newest_stream = this;
}

Stream::~Stream()
{
    if (replay != nullptr)
        replay->stream = nullptr;
    Stream** link = &newest_stream;
    while (*link != this)
        link = &(*link)->older;
    *link = older;
}

Stream* Stream::find(const LogicalDecodingContext* context)
{
    Stream* stream = newest_stream;
    while (stream != nullptr && stream->context != context)
        stream = stream->older;
    return stream;
}

Stream& Stream::create(LogicalDecodingContext* context)
{
    watch_catalogs();
    MemoryContext row_memory =
        AllocSetContextCreate(context->context, "tdeoutput row", ALLOCSET_DEFAULT_SIZES);
    Stream* stream = pg::make_owned<Stream>(context->context, context, &claim_stats(context->slot));
    stream->row_memory = row_memory;
    return *stream;
}

void Stream::begin_replay()
{
    ++replay_number;
    replay_has_sent_row = false;

    replay = static_cast<Replay*>(MemoryContextAlloc(CurTransactionContext, sizeof(Replay)));
    *replay = {{end_replay, replay, nullptr}, this};
    MemoryContextRegisterResetCallback(CurTransactionContext, &replay->on_reset);
}

void Stream::wipe_keys() noexcept
{
    for (const std::unique_ptr<RowFormat>& format : formats)
        format->wipe_keys();
}

} // namespace tde::decode
