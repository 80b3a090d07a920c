#include "tdeoutput/pg_tde/format.hpp"

#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/access_methods.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg_tde/freed_keys.hpp"
#include "tdeoutput/pg_tde/key_choice.hpp"

namespace tde::pg_tde {
namespace {

// Only an index proves a key right, and so the row damaged.
bool fail_with_misfit(Format& format, const char* finding, const KeyCandidates& key)
{
    if (key.agrees_with_index)
        return fail_with_origin(format, Cause::row_damaged, finding, key);
    fail_with_origin(format, Cause::row_or_key_wrong, finding, key);
    forget_keys_after_failure(format);
    return false;
}

bool open_old_row(RowChange& change, KeyCandidates& key, Position position)
{
    Cipher& cipher = key.keys.front().cipher;
    Failure& failure = change.stream.failure;
    if (change.relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL) {
        change.old_row = decrypted_row(change, change.old_row, cipher, position);
    } else {
        change.old_row = heap_copytuple(change.old_row);
        const std::optional<RowImage> old_key = RowImage::parse(pg::image_of(change.old_row));
        if (old_key && !attempt(failure, [&] {
                decrypt_old_key(cipher, position, *old_key, change.table.columns);
            }))
            return false;
    }
    return (change.old_row != nullptr && fits_table(change.old_row, change.table)) ||
           fail_with_misfit(Format::of(change),
                            "The old row of an UPDATE does not fit the table's columns.", key);
}

// The old row of a DELETE is logged in the clear, and a row of NULLs has nothing to encrypt.
bool has_ciphertext(const RowChange& change)
{
    if (change.new_row == nullptr)
        return false;
    return change.old_row != nullptr || change.new_row->t_len > change.new_row->t_data->t_hoff;
}

bool is_tuple_level_table(const FormData_pg_class& table)
{
    return pg::has_own_rows(table) && pg::has_handler(table.relam, "pg_tdeam_basic_handler");
}

// Later releases gave this name to the block-level method, which writes rows as heap does.
bool is_alpha_table(const FormData_pg_class& table)
{
    if (!pg::has_own_rows(table) || !pg::has_handler(table.relam, "pg_tdeam_handler"))
        return false;
    return GetTableAmRoutine(pg::handler_of(table.relam))->tuple_insert !=
           GetHeapamTableAmRoutine()->tuple_insert;
}

struct AlphaFormat final : decode::RowFormat {
    bool open_rows(RowChange& change) override { return refuse(change); }
    bool open_value(RowChange& change, int /*column*/, const varatt_external& /*pointer*/,
                    ToastValue& /*value*/) override
    {
        return refuse(change);
    }
    void wipe_keys() noexcept override {}

    static bool refuse(RowChange& change)
    {
        return change.stream.failure.set(Cause::unsupported,
                                         "The table was written by pg_tde 1.0.0-alpha.");
    }
};

} // namespace

Format::Format(decode::Stream& stream)
    : stream(stream), wal(stream.context->context),
      finder(key_directory, stream.context->slot->data.database, keys::service_access)
{
    if (RmgrIdExists(resource_manager_id))
        finder.read_files();
}

bool Format::open_rows(RowChange& change)
{
    if (!has_ciphertext(change)) {
        HeapTuple row = change.new_row != nullptr ? change.new_row : change.old_row;
        return row == nullptr || check_fit(change, row);
    }

    const RowPositions positions = find_positions(*this, change.queued);
    KeyCandidates* key = choose_row_key(change, positions.new_row);
    if (key == nullptr)
        return false;
    Cipher& cipher = key->keys.front().cipher;
    change.new_row = decrypted_row(change, change.new_row, cipher, positions.new_row);
    if (change.new_row == nullptr)
        return fail_with_misfit(*this, row_misfit, *key);
    return change.old_row == nullptr || open_old_row(change, *key, positions.old_row);
}

bool Format::open_value(RowChange& change, int column, const varatt_external& pointer,
                        ToastValue& value)
{
    if (!decode::finish_value(value, pointer))
        return true; // the caller reports that
    KeyCandidates* key = choose_value_key(change, column, value);
    if (key != nullptr)
        toggle_value(key->keys.front().cipher, value);
    return key != nullptr;
}

void Format::note_record(XLogReaderState* record)
{
    pg::run_core("could not note a key record of pg_tde", [&] {
        finder.note_record(record->ReadRecPtr, XLogRecGetInfo(record),
                           bytes_at(XLogRecGetData(record), XLogRecGetDataLen(record)),
                           stream.context->slot->data.restart_lsn);
    });
}

void Format::wipe_keys() noexcept
{
    finder.wipe();
    examined_principals.clear();
    failures.clear();
}

constexpr decode::FormatKind tuple_level_format{
    .name = "pg_tde",
    .recognizes = is_tuple_level_table,
    .create = [](decode::Stream& stream) -> std::unique_ptr<decode::RowFormat> {
        return std::make_unique<Format>(stream);
    },
    .resource_manager = resource_manager_id,
    .before_commit = keep_freed_keys};

constexpr decode::FormatKind alpha_format{
    .name = "pg_tde alpha",
    .recognizes = is_alpha_table,
    .create = [](decode::Stream&) -> std::unique_ptr<decode::RowFormat> {
        return std::make_unique<AlphaFormat>();
    },
    .resource_manager = std::nullopt};

} // namespace tde::pg_tde
