#include "tdeoutput/pg_tde/key_choice.hpp"

#include "tdeoutput/decode/capture/row_record.hpp"
#include "tdeoutput/pg/current_catalog.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/no_wait_scan.hpp"
#include "tdeoutput/pg_tde/key_evidence.hpp"
#include "tdeoutput/pg_tde/stream_keys.hpp"

namespace tde::pg_tde {
namespace {

// Key stream for a position that no row has, so it names the key and reveals nothing.
uint64 fingerprint_of(Cipher& cipher)
{
    uint64 fingerprint = 0;
    pg::run_core("could not check a key", [&] {
        cipher.apply_to_row({InvalidBlockNumber, InvalidOffsetNumber},
                            bytes_at(&fingerprint, sizeof fingerprint));
    });
    return fingerprint;
}

// Removes the candidates that fail the test. The verdict outlasts the key's wiping, or a stream
// that skips rows would send those that fit a wrong key by chance.
template <typename Test>
void rule_out(Format& format, Oid file_number, KeyCandidates& candidates, const Test& passes)
{
    auto& keys = candidates.keys;
    const std::size_t before = keys.size();
    for (std::size_t i = before; i-- > 0;) {
        const std::pair id(file_number, fingerprint_of(keys[i].cipher));
        if (!format.refuted_keys.contains(id) && passes(keys[i].cipher))
            continue;
        pg::run_core("could not note a key", [&] { format.refuted_keys.insert(id); });
        keys.erase(keys.begin() + static_cast<std::ptrdiff_t>(i));
    }
    if (before > 1 && keys.size() == 1)
        pg::run_core("could not note a key",
                     [&] { format.finder.note_identified(file_number, keys[0].wrapped); });
}

bool is_possible_row(const RowChange& change, HeapTuple stored, Cipher& cipher, Position position)
{
    HeapTuple row = decrypted_row(change, stored, cipher, position);
    return row != nullptr && values_are_possible(row, RelationGetDescr(change.relation));
}

Verdict verdict_of_table(Format& format, Oid oid, const std::string& origin, XLogRecPtr lsn)
{
    if (!ConditionalLockRelationOid(oid, AccessShareLock))
        return Verdict::unknown;
    Relation table = table_open(oid, NoLock);
    const Oid file_number = pg::file_of(table).number;
    KeyCandidates* key =
        pg::still_uses_file(oid, file_number) ? find_key(format, oid, file_number, lsn) : nullptr;
    Verdict verdict = Verdict::unknown;
    if (key != nullptr && key->origin == origin)
        verdict = best_verdict_of_index(table, pg::describe_columns(RelationGetDescr(table)), *key);
    table_close(table, AccessShareLock);
    return verdict;
}

// For a table that has no evidence of its own. If the principal key is wrong, so are the keys that
// it gives for other tables.
bool other_tables_refute(RowChange& change, const std::string& origin)
{
    constexpr int max_tables = 50;
    // Listed first, because the server lets decoding run one catalog scan at a time.
    List* tables = NIL;
    pg::any_row_without_waiting<FormData_pg_class>(
        RelationRelationId, InvalidOid, nullptr,
        {{Anum_pg_class_relam, change.relation->rd_rel->relam}},
        [&](const FormData_pg_class& table) {
            if (table.relkind == RELKIND_RELATION && table.relhasindex &&
                table.relpersistence == RELPERSISTENCE_PERMANENT)
                tables = list_append_unique_oid(tables, table.oid);
            return list_length(tables) == max_tables;
        });
    int refuting = 0;
    Verdict verdict = Verdict::unknown;
    for (int i = 0; i < list_length(tables) && verdict != Verdict::right; ++i) {
        verdict = verdict_of_table(Format::of(change), list_nth_oid(tables, i), origin,
                                   change.queued->lsn);
        refuting += verdict == Verdict::wrong ? 1 : 0;
    }
    // One table alone may have a damaged entry, but then another would vouch for the principal key.
    return refuting > 0 && verdict != Verdict::right;
}

// False if the principal key is wrong. May invalidate `key`.
bool principal_key_may_be_right(RowChange& change, const KeyCandidates& key)
{
    Format& format = Format::of(change);
    const std::string* origin = nullptr;
    pg::run_core("could not note a key", [&] {
        if (const auto [place, is_new] = format.examined_principals.insert(key.origin); is_new)
            origin = &*place;
    });
    if (origin == nullptr || !other_tables_refute(change, *origin))
        return true;
    return format.stream.failure.set(
        Cause::key_wrong,
        psprintf("The keys that %s gives for other tables disagree with their indexes.",
                 origin->c_str()));
}

// Later rows of the same file can tell candidates apart where this one cannot.
void narrow_by_rows_ahead(RowChange& change, KeyCandidates& key)
{
    constexpr int max_rows = 1000;
    Format& format = Format::of(change);
    const pg::FileId file = pg::file_id(pg::locator_of(change.queued));
    XLogRecPtr position = change.queued->lsn;
    int rows = 0;
    read_wal_ahead(format, position, [&](XLogReaderState* reader) {
        decode::RowRecord record(reader);
        if (record.row_count == 0 || record.action == REORDER_BUFFER_CHANGE_DELETE ||
            pg::file_id(record.file) != file)
            return true;
        if (format.finder.find_cached(file.number, reader->ReadRecPtr) != &key)
            return false; // the number has passed to another file
        for (int i = 0; i < record.row_count && key.keys.size() > 1; ++i, ++rows) {
            const decode::LoggedRow row = record.next_row();
            HeapTuple stored =
                pg::allocate_tuple(CurrentMemoryContext, RowImage::omitted_size + row.image.size());
            memset(stored->t_data, 0, RowImage::omitted_size);
            memcpy(pg::image_of(stored).data(), row.image.data(), row.image.size());
            if (HeapTupleHeaderGetNatts(stored->t_data) > change.table.columns.size())
                return false; // written under a definition that we do not have yet
            rule_out(format, file.number, key, [&](Cipher& cipher) {
                return is_possible_row(change, stored, cipher, position_from(row.position));
            });
        }
        return key.keys.size() > 1 && rows < max_rows;
    });
}

// Null unless exactly one candidate fits, which is the first.
KeyCandidates* conclude(Format& format, KeyCandidates& key, std::size_t fitting, const char* misfit)
{
    if (fitting == 1) {
        key.examinations_due -= key.differs_by_row ? 0 : 1;
        return &key;
    }
    if (fitting == 0)
        fail_with_origin(format, Cause::row_or_key_wrong, misfit, key);
    else
        fail_with_origin(format, Cause::key_ambiguous, psprintf("%zu keys fit the data.", fitting),
                         key);
    return nullptr;
}

// Leaves the candidates that pass the test in front, and counts them.
template <typename Test>
std::size_t sift(Format& format, Oid file_number, KeyCandidates& key, const Test& passes)
{
    if (!key.differs_by_row) {
        rule_out(format, file_number, key, passes);
        return key.keys.size();
    }
    std::size_t fitting = 0;
    for (KeyCandidate& candidate : key.keys)
        if (passes(candidate.cipher))
            std::swap(key.keys[fitting++], candidate);
    return fitting;
}

KeyCandidates* find_key_of_row(RowChange& change)
{
    return find_key(Format::of(change), RelationGetRelid(change.relation),
                    pg::file_id(pg::locator_of(change.queued)).number, change.queued->lsn);
}

// Null if indexes show the key to be wrong.
KeyCandidates* compare_with_indexes(RowChange& change, Oid file_number, KeyCandidates& key)
{
    Verdict best = Verdict::wrong;
    bool has_disagreed = false;
    rule_out(Format::of(change), file_number, key, [&](Cipher& cipher) {
        const Verdict verdict = verdict_of_index(change.relation, change.table.columns, cipher);
        best = std::max(best, verdict);
        has_disagreed |= verdict == Verdict::wrong;
        return verdict != Verdict::wrong;
    });
    key.compared_with_index = best != Verdict::locked; // or try again at the next row
    if (key.keys.empty()) {
        fail_with_origin(Format::of(change), Cause::key_wrong,
                         has_disagreed ? "Rows decrypted with it disagree with the table's index."
                                       : "It did not fit an earlier row.",
                         key);
        return nullptr;
    }
    key.agrees_with_index = best == Verdict::right && key.keys.size() == 1;
    if (best == Verdict::right)
        return &key;
    return principal_key_may_be_right(change, key) ? find_key_of_row(change) : nullptr;
}

KeyCandidates* examine_row_key(RowChange& change, Oid file_number, Position position)
{
    KeyCandidates* key = find_key_of_row(change);
    if (key != nullptr && !key->compared_with_index && !key->differs_by_row)
        key = compare_with_indexes(change, file_number, *key);
    if (key == nullptr || key->examinations_due <= 0 || key->agrees_with_index)
        return key;

    std::size_t fitting = sift(Format::of(change), file_number, *key, [&](Cipher& cipher) {
        return is_possible_row(change, change.new_row, cipher, position);
    });
    if (fitting > 1 && !key->differs_by_row) {
        narrow_by_rows_ahead(change, *key);
        fitting = key->keys.size();
    }
    return conclude(Format::of(change), *key, fitting, row_misfit);
}

KeyCandidates* examine_value_key(RowChange& change, int column, ToastValue& value)
{
    const Oid file_number = value.last_chunk.file_number;
    KeyCandidates* key = find_key(Format::of(change), change.relation->rd_rel->reltoastrelid,
                                  file_number, value.lsn);
    if (key == nullptr || key->examinations_due <= 0)
        return key;

    const std::size_t fitting = sift(Format::of(change), file_number, *key, [&](Cipher& cipher) {
        toggle_value(cipher, value);
        const bool is_possible = value_is_possible(
            TupleDescAttr(RelationGetDescr(change.relation), column), PointerGetDatum(value.datum));
        toggle_value(cipher, value);
        return is_possible;
    });
    return conclude(Format::of(change), *key, fitting,
                    "A decrypted TOAST value is not a value of its column's type.");
}

// A failure holds for the file's next rows too, unless those may tell its candidates apart.
template <typename Examine>
KeyCandidates* choose(Format& format, Oid file_number, const Examine& examine)
{
    if (format.failures.recall(file_number, format.stream.failure)) [[unlikely]]
        return nullptr;
    format.search_start.reset();
    KeyCandidates* key = examine();
    if (key != nullptr || format.stream.failure.cause == Cause::key_ambiguous) [[likely]]
        return key;
    forget_keys_after_failure(format);
    format.failures.note(file_number, format.stream.failure,
                         format.search_start.value_or(RecentFailures::Clock::now()));
    return nullptr;
}

} // namespace

void forget_keys_after_failure(Format& format)
{
    const Cause cause = format.stream.failure.cause;
    if (cause == Cause::key_wrong || cause == Cause::row_or_key_wrong)
        format.finder.distrust();
    format.finder.wipe();
    format.examined_principals.clear();
}

bool fail_with_origin(Format& format, Cause cause, const char* finding, const KeyCandidates& key)
{
    return format.stream.failure.set(
        cause, psprintf("%s The key came from %s.", finding, key.origin.c_str()));
}

KeyCandidates* choose_row_key(RowChange& change, Position position)
{
    const Oid file_number = pg::file_id(pg::locator_of(change.queued)).number;
    return choose(Format::of(change), file_number,
                  [&] { return examine_row_key(change, file_number, position); });
}

KeyCandidates* choose_value_key(RowChange& change, int column, ToastValue& value)
{
    return choose(Format::of(change), value.last_chunk.file_number,
                  [&] { return examine_value_key(change, column, value); });
}

HeapTuple decrypted_row(const RowChange& change, HeapTuple stored, Cipher& cipher,
                        Position position)
{
    HeapTuple tuple = heap_copytuple(stored);
    const std::optional<RowImage> row = RowImage::parse(pg::image_of(tuple));
    if (!row)
        return nullptr;
    pg::run_core("could not decrypt a row", [&] { cipher.apply_to_row(position, row->data()); });
    return row_is_well_formed(*row, change.table.columns) ? tuple : nullptr;
}

void toggle_value(Cipher& cipher, ToastValue& value)
{
    pg::run_core("could not decrypt a TOAST value", [&] {
        cipher.apply_to_value(value.last_chunk.value_id, VARATT_IS_COMPRESSED(value.datum),
                              value.stored());
    });
}

} // namespace tde::pg_tde
