#include "tdeoutput/pg_tde/stream_keys.hpp"

#include "tdeoutput/decode/send/batching.hpp"
#include "tdeoutput/pg/current_catalog.hpp"
#include "tdeoutput/pg/errors.hpp"

namespace tde::pg_tde {
namespace {

// A key that has left the key files may still be in a later rotation or SET TABLESPACE record.
// No stretch of WAL is searched twice.
void note_key_records_ahead(Format& format)
{
    XLogRecPtr& position = format.keys_read_up_to;
    position = std::max(position, format.stream.context->reader->EndRecPtr);
    read_wal_ahead(format, position, [&](XLogReaderState* record) {
        if (XLogRecGetRmid(record) == resource_manager_id)
            format.note_record(record);
        return true;
    });
}

} // namespace

KeyCandidates* find_key(Format& format, Oid relation, Oid file_number, XLogRecPtr lsn)
{
    KeyFinder& finder = format.finder;
    KeyCandidates* found = finder.find_cached(file_number, lsn);
    if (found != nullptr) [[likely]]
        return found;

    decode::send_batch();
    format.search_start = RecentFailures::Clock::now();
    // True if the search is over, with a key or with a failure.
    const auto settles = [&](const auto& step) {
        return !attempt(format.stream.failure, step) || found != nullptr;
    };
    if (settles([&] { found = finder.find_in_records(file_number, lsn); }))
        return found;
    if (pg::still_uses_file(relation, file_number) &&
        settles([&] { found = finder.find_in_files(file_number, lsn); }))
        return found;

    // In this order, the records explain every change that the files show.
    if (settles([&] { finder.read_files(); }))
        return found;
    note_key_records_ahead(format);
    const FileUse use =
        pg::still_uses_file(relation, file_number) ? FileUse::in_use : FileUse::dropped;
    settles([&] { found = &finder.find_anywhere(file_number, lsn, use); });
    return found;
}

} // namespace tde::pg_tde
