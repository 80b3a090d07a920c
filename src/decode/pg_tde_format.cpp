// Opens the rows and TOAST values of pg_tde's tuple-level tables.

#include "tdeoutput/decode/pg_tde_key_choice.hpp"

namespace tde::decode {
namespace {

// Only an index proves a key right, and so the row damaged.
bool fail_with_misfit(Stream& stream, const char* finding, const pg_tde::KeyCandidates& key)
{
    if (key.agrees_with_index)
        return fail_with_origin(stream, Cause::row_damaged, finding, key);
    fail_with_origin(stream, Cause::row_or_key_wrong, finding, key);
    forget_keys_after_failure(stream);
    return false;
}

bool open_old_row(RowChange& change, pg_tde::KeyCandidates& key, pg_tde::Position position)
{
    pg_tde::Cipher& cipher = key.keys.front().cipher;
    Failure& failure = change.stream.failure;
    if (change.relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL) {
        change.old_row = decrypted_row(change, change.old_row, cipher, position);
    } else {
        change.old_row = heap_copytuple(change.old_row);
        const std::optional<RowImage> old_key = RowImage::parse(pg::image_of(change.old_row));
        if (old_key && !attempt(failure, [&] {
                pg_tde::decrypt_old_key(cipher, position, *old_key, change.table.columns);
            }))
            return false;
    }
    return (change.old_row != nullptr && fits_table(change.old_row, change.table)) ||
           fail_with_misfit(change.stream,
                            "The old row of an UPDATE does not fit the table's columns.", key);
}

// The old row of a DELETE is logged in the clear, and a row of NULLs has nothing to encrypt.
bool has_ciphertext(const RowChange& change)
{
    if (change.new_row == nullptr)
        return false;
    return change.old_row != nullptr || change.new_row->t_len > change.new_row->t_data->t_hoff;
}

bool open_rows(RowChange& change)
{
    Stream& stream = change.stream;
    if (!has_ciphertext(change)) {
        HeapTuple row = change.new_row != nullptr ? change.new_row : change.old_row;
        return row == nullptr || check_fit(change, row);
    }

    const RowPositions positions = find_positions(stream, change.queued);
    pg_tde::KeyCandidates* key = choose_row_key(change, positions.new_row);
    if (key == nullptr)
        return false;
    pg_tde::Cipher& cipher = key->keys.front().cipher;
    change.new_row = decrypted_row(change, change.new_row, cipher, positions.new_row);
    if (change.new_row == nullptr)
        return fail_with_misfit(stream, row_misfit, *key);
    return change.old_row == nullptr || open_old_row(change, *key, positions.old_row);
}

bool open_value(RowChange& change, int column, const varatt_external& pointer, ToastValue& value)
{
    if (!finish_value(value, pointer))
        return true; // the caller reports that
    pg_tde::KeyCandidates* key = choose_value_key(change, column, value);
    if (key != nullptr)
        toggle_value(key->keys.front().cipher, value);
    return key != nullptr;
}

} // namespace

const RowFormat pg_tde_format{open_rows, open_value};

} // namespace tde::decode
