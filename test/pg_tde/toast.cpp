// External values: compressed, encrypted whole with the TOAST relation's key, then cut into chunks.
#include "table.hpp"

namespace stand_in {
namespace {

// `position` is where the bytes of `value` lie in the whole stored value.
void crypt_stored(Relation chunks, Oid id, std::size_t position, varlena* value)
{
    std::span bytes(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));
    if (VARATT_IS_COMPRESSED(value))
        bytes = bytes.subspan(VARHDRSZ_COMPRESSED - VARHDRSZ);
    crypt_value(relation_key(chunks), id, position, bytes);
}

// The counter block holds the value's OID, which the server would choose too late. It keeps the OID
// of a value's earlier self while a table is rewritten, so this poses as a rewrite.
void store_away(ToastTupleContext& context, int column, int options)
{
    Relation chunks = table_open(context.ttc_rel->rd_rel->reltoastrelid, RowExclusiveLock);
    RelationData rewritten = *context.ttc_rel;
    if (!OidIsValid(rewritten.rd_toastoid))
        rewritten.rd_toastoid = RelationGetRelid(chunks);

    varatt_external earlier{};
    earlier.va_toastrelid = rewritten.rd_toastoid;
    earlier.va_valueid = GetNewOidWithIndex(chunks, linitial_oid(RelationGetIndexList(chunks)), 1);
    auto* pointer = static_cast<varlena*>(palloc(TOAST_POINTER_SIZE));
    SET_VARTAG_EXTERNAL(pointer, VARTAG_ONDISK);
    std::memcpy(VARDATA_EXTERNAL(pointer), &earlier, sizeof earlier);

    const Datum sealed = datumCopy(context.ttc_values[column], false, -1);
    crypt_stored(chunks, earlier.va_valueid, 0, reinterpret_cast<varlena*>(sealed));
    table_close(chunks, NoLock);

    context.ttc_values[column] = toast_save_datum(&rewritten, sealed, pointer, options);
    context.ttc_attr[column].tai_colflags = TOASTCOL_IGNORE;
}

// One round of shrinking a row, over the columns of storage MAIN or over the others.
struct Round {
    bool compress;
    bool main_columns;
};

void shrink(ToastTupleContext& context, Round round, Size header_size, int options)
{
    Relation relation = context.ttc_rel;
    const bool can_store_away = OidIsValid(relation->rd_rel->reltoastrelid);
    const Size target = round.main_columns && !round.compress
                            ? TOAST_TUPLE_TARGET_MAIN
                            : RelationGetToastTupleTarget(relation, TOAST_TUPLE_TARGET);
    const Size room = target - header_size;

    while ((round.compress || can_store_away) &&
           heap_compute_data_size(relation->rd_att, context.ttc_values, context.ttc_isnull) >
               room) {
        const int column =
            toast_tuple_find_biggest_attribute(&context, round.compress, round.main_columns);
        if (column < 0)
            return;

        ToastAttrInfo& info = context.ttc_attr[column];
        if (round.compress &&
            TupleDescAttr(relation->rd_att, column)->attstorage == TYPSTORAGE_EXTERNAL)
            info.tai_colflags |= TOASTCOL_INCOMPRESSIBLE;
        else if (round.compress)
            toast_tuple_try_compression(&context, column);

        const bool too_big_alone = !round.main_columns && static_cast<Size>(info.tai_size) > room;
        if (can_store_away && (!round.compress || too_big_alone))
            store_away(context, column, options);
    }
}

void fetch_slice(Relation chunks, Oid id, int32 size, int32 offset, int32 length, varlena* result)
{
    heap().relation_fetch_toast_slice(chunks, id, size, offset, length, result);
    crypt_stored(chunks, id, offset, result);
}

} // namespace

HeapTuple toast_row(Relation relation, HeapTuple row, HeapTuple old_row, int options)
{
    if (row->t_len <= TOAST_TUPLE_THRESHOLD && !HeapTupleHasExternal(row) &&
        (old_row == nullptr || !HeapTupleHasExternal(old_row)))
        return heap_copytuple(row);

    const Columns columns = split_row(row, relation->rd_att);
    const Columns old = old_row != nullptr ? split_row(old_row, relation->rd_att) : Columns{};
    ToastTupleContext context{relation,
                              columns.values,
                              columns.nulls,
                              old.values,
                              old.nulls,
                              0,
                              allocate<ToastAttrInfo>(relation->rd_att->natts).data()};
    toast_tuple_init(&context);

    const Size bitmap_size =
        (context.ttc_flags & TOAST_HAS_NULLS) != 0 ? BITMAPLEN(relation->rd_att->natts) : 0;
    for (const bool main_columns : {false, true})
        for (const bool compress : {true, false})
            shrink(context, {compress, main_columns}, MAXALIGN(SizeofHeapTupleHeader + bitmap_size),
                   options);

    HeapTuple result = heap_form_tuple(relation->rd_att, columns.values, columns.nulls);
    toast_tuple_cleanup(&context);
    return result;
}

void install_toast(TableAmRoutine& routine)
{
    routine.relation_fetch_toast_slice = fetch_slice;
}

} // namespace stand_in
