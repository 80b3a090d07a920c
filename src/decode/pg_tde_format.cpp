// Opens the rows and TOAST values of pg_tde's tuple-level tables.

#include "tdeoutput/decode/key_evidence.hpp"
#include "tdeoutput/decode/pg_tde_keys.hpp"
#include "tdeoutput/decode/positions.hpp"
#include "tdeoutput/decode/row_change.hpp"
#include "tdeoutput/pg/errors.hpp"

namespace tde::decode {
namespace {

using pg_tde::Cipher;
using pg_tde::KeyCandidates;

// Removes the candidates that fail the test.
template <typename Test>
void rule_out(Stream& stream, Oid file_number, KeyCandidates& candidates, const Test& passes)
{
    auto& keys = candidates.keys;
    const std::size_t before = keys.size();
    for (std::size_t i = before; i-- > 0;)
        if (!passes(keys[i].cipher))
            keys.erase(keys.begin() + static_cast<std::ptrdiff_t>(i));
    if (before > 1 && keys.size() == 1)
        pg::run_core("could not note a key",
                     [&] { stream.pg_tde_keys.note_identified(file_number, keys[0].wrapped); });
}

bool fail_with_origin(Stream& stream, Cause cause, const char* finding, const KeyCandidates& key)
{
    return stream.failure.set(cause,
                              psprintf("%s The key came from %s.", finding, key.origin.c_str()));
}

// Leaves exactly one candidate, or fails. `fits` decrypts something and examines it closely.
template <typename Test>
bool examine(Stream& stream, Oid file_number, KeyCandidates& key, const char* misfit,
             const Test& fits)
{
    if (key.examinations_due == 0)
        return true;
    rule_out(stream, file_number, key, fits);
    if (key.keys.empty())
        return fail_with_origin(stream, Cause::row_damaged, misfit, key);
    if (key.keys.size() > 1)
        return fail_with_origin(stream, Cause::key_ambiguous,
                                psprintf("%zu keys fit the data.", key.keys.size()), key);
    --key.examinations_due;
    return true;
}

// A copy with its data area passed through `decrypt`, or null if that is no row of the table.
template <typename Decrypt>
HeapTuple decrypted_copy(const RowChange& change, HeapTuple queued, const Decrypt& decrypt)
{
    HeapTuple tuple = heap_copytuple(queued);
    const std::optional<RowImage> row = RowImage::parse(pg::image_of(tuple));
    if (!row || !attempt(change.stream.failure, [&] { decrypt(*row); }))
        return nullptr;
    return row_is_well_formed(*row, change.table.columns) ? tuple : nullptr;
}

HeapTuple decrypted_row(const RowChange& change, HeapTuple queued, Cipher& cipher,
                        pg_tde::Position position)
{
    return decrypted_copy(change, queued,
                          [&](const RowImage& row) { cipher.apply_to_row(position, row.data()); });
}

bool open_old_row(RowChange& change, Cipher& cipher, pg_tde::Position position)
{
    change.stream.failure.set(Cause::row_damaged,
                              "The old row of an UPDATE does not fit the table's columns.");
    change.old_row = change.relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL
                         ? decrypted_row(change, change.old_row, cipher, position)
                         : decrypted_copy(change, change.old_row, [&](const RowImage& key) {
                               pg_tde::decrypt_old_key(cipher, position, key, change.table.columns);
                           });
    return change.old_row != nullptr;
}

bool open_rows(RowChange& change)
{
    constexpr const char* misfit = "The decrypted row does not fit the table's columns.";
    Stream& stream = change.stream;
    if (change.new_row == nullptr) // pg_tde logs the old row of a DELETE in the clear
        return change.old_row == nullptr || fits_table(change.old_row, change.table) ||
               stream.failure.set(Cause::row_damaged, "The deleted row does not fit the table.");

    const RowPositions positions = find_positions(stream, change.queued);
    const Oid file_number = pg::file_id(pg::locator_of(change.queued)).number;
    KeyCandidates* key =
        find_pg_tde_key(stream, RelationGetRelid(change.relation), file_number, change.queued->lsn);
    if (key == nullptr)
        return false;
    const std::optional<RowImage> image = RowImage::parse(pg::image_of(change.new_row));
    if (image && image->data().empty() && change.old_row == nullptr) // all NULL: proves nothing
        return fits_table(change.new_row, change.table) ||
               stream.failure.set(Cause::row_damaged, misfit);

    if (!std::exchange(key->compared_with_index, true)) {
        rule_out(stream, file_number, *key, [&](Cipher& cipher) {
            return !index_refutes_key(change.relation, change.table.columns, cipher);
        });
        if (key->keys.empty())
            return fail_with_origin(stream, Cause::key_wrong,
                                    "Rows decrypted with it disagree with the table's index.",
                                    *key);
    }
    if (!examine(stream, file_number, *key, misfit, [&](Cipher& cipher) {
            HeapTuple row = decrypted_row(change, change.new_row, cipher, positions.new_row);
            return row != nullptr && values_are_possible(row, RelationGetDescr(change.relation));
        }))
        return false;

    Cipher& cipher = key->keys.front().cipher;
    change.new_row = decrypted_row(change, change.new_row, cipher, positions.new_row);
    if (change.new_row == nullptr)
        return fail_with_origin(stream, Cause::row_damaged, misfit, *key);
    return change.old_row == nullptr || open_old_row(change, cipher, positions.old_row);
}

bool open_value(RowChange& change, int column, const varatt_external& pointer, ToastValue& value)
{
    Stream& stream = change.stream;
    if (!finish_value(value, pointer))
        return true; // the caller reports that
    const Oid file_number = value.last_chunk.file_number;
    KeyCandidates* key =
        find_pg_tde_key(stream, change.relation->rd_rel->reltoastrelid, file_number, value.lsn);
    if (key == nullptr)
        return false;

    const auto toggle = [&](Cipher& cipher) {
        pg::run_core("could not decrypt a TOAST value", [&] {
            cipher.apply_to_value(pointer.va_valueid, VARATT_IS_COMPRESSED(value.datum),
                                  value.stored());
        });
    };
    if (!examine(stream, file_number, *key,
                 "A decrypted TOAST value is not a value of its column's type.",
                 [&](Cipher& cipher) {
                     toggle(cipher);
                     const bool is_possible =
                         value_is_possible(TupleDescAttr(RelationGetDescr(change.relation), column),
                                           PointerGetDatum(value.datum));
                     toggle(cipher);
                     return is_possible;
                 }))
        return false;
    toggle(key->keys.front().cipher);
    return true;
}

} // namespace

const RowFormat pg_tde_format{open_rows, open_value};

} // namespace tde::decode
