#include "tdeoutput/decode/pg_tde_keys.hpp"

#include "tdeoutput/output/batching.hpp"
#include "tdeoutput/pg/current_catalog.hpp"
#include "tdeoutput/pg/errors.hpp"

namespace tde::decode {
namespace {

// A key that has left the key files may still be in a later rotation or SET TABLESPACE record.
// No stretch of WAL is searched twice.
void note_key_records_ahead(Stream& stream)
{
    XLogRecPtr& position = stream.keys_read_up_to;
    position = std::max(position, stream.context->reader->EndRecPtr);
    read_wal_ahead(stream, position, [&](XLogReaderState* record) {
        if (XLogRecGetRmid(record) == pg_tde::resource_manager_id)
            note_key_record(stream, record);
        return true;
    });
}

} // namespace

void note_key_record(Stream& stream, XLogReaderState* record)
{
    pg::run_core("could not note a key record of pg_tde", [&] {
        stream.pg_tde_keys.note_record(record->ReadRecPtr, XLogRecGetInfo(record),
                                       bytes_at(XLogRecGetData(record), XLogRecGetDataLen(record)),
                                       stream.context->slot->data.restart_lsn);
    });
}

pg_tde::KeyCandidates* find_pg_tde_key(Stream& stream, Oid relation, Oid file_number,
                                       XLogRecPtr lsn)
{
    pg_tde::KeyFinder& finder = stream.pg_tde_keys;
    pg_tde::KeyCandidates* found = finder.find_cached(file_number, lsn);
    if (found != nullptr) [[likely]]
        return found;

    output::send_batch();
    // True if the search is over, with a key or with a failure.
    const auto settles = [&](const auto& step) {
        return !attempt(stream.failure, step) || found != nullptr;
    };
    if (settles([&] { found = finder.find_in_records(file_number, lsn); }))
        return found;
    if (pg::still_uses_file(relation, file_number) &&
        settles([&] { found = finder.find_in_files(file_number, lsn); }))
        return found;

    // In this order, the records explain every change that the files show.
    if (settles([&] { finder.read_files(); }))
        return found;
    note_key_records_ahead(stream);
    const bool is_in_use = pg::still_uses_file(relation, file_number);
    settles([&] { found = &finder.find_anywhere(file_number, lsn, is_in_use); });
    return found;
}

} // namespace tde::decode
