#include "tdeoutput/pg_tde/key_evidence.hpp"

#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/current_catalog.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg_tde/positions.hpp"

extern "C" {
#include "access/itup.h"
#include "access/relscan.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/jsonb.h"
}

namespace tde::pg_tde {
namespace {

struct Tally {
    int agreeing = 0;
    int disagreeing = 0;

    [[nodiscard]] bool is_enough() const { return agreeing + disagreeing >= 4; }
};

// The live version of the row, or null.
HeapTuple copy_live_row(Relation relation, ItemPointerData position)
{
    const Buffer buffer = ReadBuffer(relation, ItemPointerGetBlockNumber(&position));
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    HeapTupleData stored;
    HeapTuple copy = nullptr;
    if (heap_hot_search_buffer(&position, relation, buffer, SnapshotSelf, &stored, nullptr, true)) {
        stored.t_self = position;
        copy = heap_copytuple(&stored);
    }
    UnlockReleaseBuffer(buffer);
    return copy;
}

// Nothing if the two cannot be compared, as with a row that is older than the column.
std::optional<bool> row_agrees(HeapTuple tuple, Relation relation, Columns columns, Cipher& cipher,
                               int column, Datum indexed)
{
    const std::optional<RowImage> row = RowImage::parse(pg::image_of(tuple));
    if (!row || row->column_count() > columns.size() ||
        static_cast<int>(row->column_count()) <= column || row->is_null(column))
        return std::nullopt;
    const Position position = position_from(tuple->t_self);
    pg::run_core("could not check a key", [&] { cipher.apply_to_row(position, row->data()); });
    if (!row_is_well_formed(*row, columns))
        return false;

    const Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), column);
    bool is_null = false;
    const Datum stored = heap_getattr(tuple, column + 1, RelationGetDescr(relation), &is_null);
    if (attribute->attlen == -1)
        for (const Datum value : {stored, indexed})
            if (VARATT_IS_EXTERNAL(pg::as_varlena(value)) ||
                VARATT_IS_COMPRESSED(pg::as_varlena(value)))
                return std::nullopt;
    return datum_image_eq(stored, indexed, attribute->attbyval, attribute->attlen);
}

void sample_index(Relation index, Relation relation, Columns columns, Cipher& cipher, Tally& tally)
{
    const int column = index->rd_index->indkey.values[0] - 1;
    if (index->rd_rel->relam != BTREE_AM_OID || column < 0 ||
        TupleDescAttr(RelationGetDescr(index), 0)->atttypid !=
            TupleDescAttr(RelationGetDescr(relation), column)->atttypid ||
        !pg::still_uses_file(RelationGetRelid(index), pg::file_of(index).number) ||
        !pg::index_is_still_valid(RelationGetRelid(index)))
        return;

    constexpr int max_entries = 500;
    IndexScanDesc scan = pg::begin_full_index_scan(relation, index);
    scan->xs_want_itup = true; // which also keeps the leaf pinned, so VACUUM cannot reuse a row
    index_rescan(scan, nullptr, 0, nullptr, 0);
    for (int i = 0; i < max_entries && !tally.is_enough(); ++i) {
        const ItemPointer position = index_getnext_tid(scan, ForwardScanDirection);
        if (position == nullptr)
            break;
        bool is_null = false;
        const Datum indexed = index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &is_null);
        HeapTuple tuple = is_null ? nullptr : copy_live_row(relation, *position);
        if (tuple == nullptr)
            continue;
        if (const auto agrees = row_agrees(tuple, relation, columns, cipher, column, indexed))
            ++(*agrees ? tally.agreeing : tally.disagreeing);
    }
    index_endscan(scan);
}

// Null if it does not decompress.
varlena* expand(varlena* value)
{
    varlena* volatile expanded = nullptr;
    MemoryContext memory = CurrentMemoryContext;
    PG_TRY();
    {
        expanded = detoast_attr(value); // holds no resource but memory
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(memory);
        if (geterrcode() != ERRCODE_DATA_CORRUPTED && geterrcode() != ERRCODE_INTERNAL_ERROR)
            PG_RE_THROW();
        FlushErrorState();
    }
    PG_END_TRY();
    return expanded;
}

// A sign and scale word, perhaps a weight, and digits in base 10000.
bool numeric_is_possible(ConstBytes content)
{
    if (content.size() < 2 || content.size() % 2 != 0)
        return false;
    const bool is_short_form = (load<uint16>(content.data()) & 0x8000) != 0;
    for (std::size_t at = is_short_form ? 2 : 4; at < content.size(); at += 2)
        if (load<uint16>(&content[at]) > 9999)
            return false;
    return true;
}

bool content_is_possible(Oid type, ConstBytes content)
{
    const auto word = [&](std::size_t index) {
        return content.size() >= 4 * (index + 1) ? load<uint32>(&content[4 * index]) : 0;
    };
    switch (type) {
    case TEXTOID:
    case VARCHAROID:
    case BPCHAROID:
    case JSONOID:
    case XMLOID:
        return pg_verifymbstr(text_of(content).data(), static_cast<int>(content.size()), true);
    case NUMERICOID:
        return numeric_is_possible(content);
    case JSONBOID:
        return (word(0) & (JB_FARRAY | JB_FOBJECT)) != 0 &&
               (word(0) & JB_CMASK) < content.size() / sizeof(JEntry);
    default:
        break;
    }
    if (const Oid element = get_element_type(type); OidIsValid(element))
        return word(0) <= MAXDIM && word(2) == element;
    if (type_is_rowtype(type))
        return word(1) == type;
    if (type_is_range(type) || type_is_multirange(type))
        return word(0) == type;
    return true;
}

} // namespace

Verdict verdict_of_index(Relation relation, Columns columns, Cipher& cipher)
{
    if (!relation->rd_rel->relhasindex)
        return Verdict::unknown;
    // Waiting could deadlock: the holder may be prepared, or be waiting for this very consumer.
    const Oid oid = RelationGetRelid(relation);
    if (!ConditionalLockRelationOid(oid, AccessShareLock))
        return Verdict::locked;
    Tally tally;
    if (pg::still_uses_file(oid, pg::file_of(relation).number)) {
        const List* indexes = RelationGetIndexList(relation);
        for (int i = 0; i < list_length(indexes) && !tally.is_enough(); ++i) {
            if (!ConditionalLockRelationOid(list_nth_oid(indexes, i), AccessShareLock))
                continue;
            Relation index = index_open(list_nth_oid(indexes, i), NoLock);
            sample_index(index, relation, columns, cipher, tally);
            index_close(index, AccessShareLock);
        }
    }
    UnlockRelationOid(oid, AccessShareLock);
    if (tally.agreeing == tally.disagreeing)
        return Verdict::unknown;
    return tally.agreeing > tally.disagreeing ? Verdict::right : Verdict::wrong;
}

Verdict best_verdict_of_index(Relation relation, Columns columns, KeyCandidates& candidates)
{
    Verdict best = Verdict::wrong;
    for (KeyCandidate& key : candidates.keys)
        best = std::max(best, verdict_of_index(relation, columns, key.cipher));
    return best;
}

bool value_is_possible(Form_pg_attribute column, Datum value)
{
    if (column->attisdropped)
        return true;
    const Oid type = getBaseType(column->atttypid);
    if (type == BOOLOID)
        return DatumGetUInt8(value) <= 1;
    if (column->attlen != -1)
        return true;
    varlena* expanded = expand(pg::as_varlena(value));
    return expanded != nullptr &&
           content_is_possible(type, bytes_at(VARDATA(expanded), VARSIZE(expanded) - VARHDRSZ));
}

bool values_are_possible(HeapTuple tuple, TupleDesc descriptor)
{
    const pg::RowValues row = pg::split_row(tuple, descriptor);
    for (int i = 0; i < descriptor->natts; ++i)
        if (!row.nulls[i] && !pg::pointer_in(row, descriptor, i) &&
            !value_is_possible(TupleDescAttr(descriptor, i), row.values[i]))
            return false;
    return true;
}

} // namespace tde::pg_tde
