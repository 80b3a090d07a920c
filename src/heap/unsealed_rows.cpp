#include "tdeoutput/heap/unsealed_rows.hpp"

#include "tdeoutput/heap/common.hpp"
#include "tdeoutput/heap/plaintext_files.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/pages.hpp"

extern "C" {
#include "storage/procarray.h"
}

namespace tde::heap {
namespace {

Oid table_in_recovery = InvalidOid;
int64 recovered_rows = 0;

bool fits_columns(Relation table, HeapTuple stored)
{
    if (stored->t_len < SizeofHeapTupleHeader)
        return false;
    const std::optional<RowImage> image = RowImage::parse(pg::image_of(stored));
    const Columns columns = pg::describe_columns(RelationGetDescr(table));
    const bool fits = image && row_is_well_formed(*image, columns);
    pfree(const_cast<Column*>(columns.data())); // NOLINT(cppcoreguidelines-pro-type-const-cast)
    return fits;
}

Datum fetch_unsealed_value(Relation table, const varatt_external& pointer)
{
    if (pointer.va_toastrelid != table->rd_rel->reltoastrelid)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("a row of table \"%s\" points to another table's TOAST value",
                       pg::qualified_name(table)));
    const auto size = static_cast<int32>(VARATT_EXTERNAL_GET_EXTSIZE(pointer));
    auto* value = static_cast<varlena*>(palloc(VARHDRSZ + size));
    if (VARATT_EXTERNAL_IS_COMPRESSED(pointer))
        SET_VARSIZE_COMPRESSED(value, VARHDRSZ + size);
    else
        SET_VARSIZE(value, VARHDRSZ + size);
    Relation toast = table_open(pointer.va_toastrelid, AccessShareLock);
    plain_heap().relation_fetch_toast_slice(toast, pointer.va_valueid, size, 0, size, value);
    table_close(toast, AccessShareLock);
    return PointerGetDatum(value);
}

void note_files_as_plaintext(Relation table)
{
    note_plaintext_file(pg::file_of(table));
    if (OidIsValid(table->rd_rel->reltoastrelid)) {
        Relation toast = table_open(table->rd_rel->reltoastrelid, AccessShareLock);
        note_plaintext_file(pg::file_of(toast));
        table_close(toast, AccessShareLock);
    }
}

} // namespace

bool was_rolled_back(const HeapTupleData& stored)
{
    if (HeapTupleHeaderXminCommitted(stored.t_data))
        return false;
    const TransactionId writer = HeapTupleHeaderGetRawXmin(stored.t_data);
    return HeapTupleHeaderXminInvalid(stored.t_data) ||
           (!TransactionIdIsInProgress(writer) && !TransactionIdDidCommit(writer));
}

bool has_new_unsealed_row(Relation table)
{
    bool is_found = false;
    BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
    for (BlockNumber block = RelationGetNumberOfBlocks(table); !is_found && block-- > 0;) {
        CHECK_FOR_INTERRUPTS();
        const Buffer buffer = ReadBufferExtended(table, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        pg::for_each_tuple(table, block, BufferGetPage(buffer), [&](const HeapTupleData& stored) {
            is_found |= is_unsealed(stored) && TransactionIdIsCurrentTransactionId(
                                                   HeapTupleHeaderGetRawXmin(stored.t_data));
        });
        UnlockReleaseBuffer(buffer);
    }
    FreeAccessStrategy(strategy);
    return is_found;
}

HeapTuple open_unsealed_row(Relation table, HeapTupleData stored, MemoryContext memory)
{
    if (!is_unsealed(stored))
        return nullptr;
    const bool is_dead = was_rolled_back(stored);
    if (!is_dead && !fits_columns(table, &stored))
        return nullptr;
    if (!is_dead && RelationGetRelid(table) != table_in_recovery)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("row (%u,%u) of table \"%s\" is not encrypted",
                       ItemPointerGetBlockNumber(&stored.t_self),
                       ItemPointerGetOffsetNumber(&stored.t_self), pg::qualified_name(table)),
                errdetail("It was written without the table's access method."),
                errhint("If an extension wrote it, run ALTER EXTENSION tde_heap UPDATE, and give "
                        "the table to tde_heap.recover_rows()."));

    MemoryContext previous = MemoryContextSwitchTo(memory);
    HeapTuple row = heap_copytuple(&stored);
    MemoryContextSwitchTo(previous);
    if (is_dead)
        HeapTupleHeaderSetNatts(row->t_data, 0);
    return row;
}

HeapTuple recover_row(Relation table, HeapTuple row, HTSV_Result state, MemoryContext memory)
{
    if (state == HEAPTUPLE_LIVE || state == HEAPTUPLE_INSERT_IN_PROGRESS)
        ++recovered_rows;
    MemoryContext previous = MemoryContextSwitchTo(memory);
    TupleDesc descriptor = RelationGetDescr(table);
    const pg::RowValues values = pg::split_row(row, descriptor);
    for (int i = 0; i < descriptor->natts; ++i) {
        values.nulls[i] |= TupleDescAttr(descriptor, i)->attisdropped;
        if (const std::optional<varatt_external> pointer = pg::pointer_in(values, descriptor, i))
            values.values[i] = fetch_unsealed_value(table, *pointer);
    }
    HeapTuple whole = heap_form_tuple(descriptor, values.values, values.nulls);
    sealed::copy_transaction_fields(*row, *whole);
    MemoryContextSwitchTo(previous);
    return whole;
}

int64 recover_and_close(Relation table)
{
    note_files_as_plaintext(table);
    const Oid oid = table_in_recovery = RelationGetRelid(table);
    recovered_rows = 0;
    PG_TRY();
    {
        pg::rewrite_and_close(table);
    }
    PG_FINALLY();
    {
        table_in_recovery = InvalidOid;
    }
    PG_END_TRY();
    // A row that went round the indexes may break their constraints.
    if (recovered_rows > 0) {
        CommandCounterIncrement();
        pg::reindex_with_checks(oid);
    }
    return recovered_rows;
}

} // namespace tde::heap
