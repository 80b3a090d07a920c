// The SQL functions for rows that cannot be read, and that no UPDATE or DELETE can reach.

#include "tdeoutput/heap/common.hpp"
#include "tdeoutput/heap/shadow.hpp"
#include "tdeoutput/heap/unsealed_rows.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/own_table.hpp"

extern "C" {
#include "tcop/utility.h"

TDE_SQL_FUNCTION(tde_heap_discard_damaged_row);
TDE_SQL_FUNCTION(tde_heap_recover_rows);
}

using namespace tde;

namespace {

Relation open_to_repair(Oid oid, LOCKMODE lock)
{
    Relation table = pg::open_own_table(oid, lock);
    if (!keys::is_tde_heap_table(*table->rd_rel))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a tde_heap table", RelationGetRelationName(table)));
    return table;
}

} // namespace

Datum tde_heap_recover_rows(PG_FUNCTION_ARGS)
{
    PreventCommandIfReadOnly("tde_heap.recover_rows()");
    PG_RETURN_INT64(heap::recover_and_close(open_to_repair(PG_GETARG_OID(0), AccessExclusiveLock)));
}

Datum tde_heap_discard_damaged_row(PG_FUNCTION_ARGS)
{
    PreventCommandIfReadOnly("tde_heap.discard_damaged_row()");
    ItemPointerData position = *reinterpret_cast<ItemPointer>(PG_GETARG_POINTER(1));
    Relation table = open_to_repair(PG_GETARG_OID(0), RowExclusiveLock);

    HeapTupleData stored{};
    stored.t_self = position;
    Buffer buffer = InvalidBuffer;
    if (!ItemPointerIsValid(&position) ||
        ItemPointerGetBlockNumber(&position) >= RelationGetNumberOfBlocks(table) ||
        !heap_fetch(table, GetActiveSnapshot(), &stored, &buffer, false))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("table \"%s\" has no live row at that position",
                       RelationGetRelationName(table)));
    Failure failure;
    const bool is_readable =
        heap::open_pinned_row(table, stored, CurrentMemoryContext, failure) != nullptr;
    ReleaseBuffer(buffer);
    if (is_readable)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the row is not damaged"), errhint("Use DELETE."));
    // A keyring that is astray is no reason to lose a row.
    if (!row_is_lost(failure.cause) && failure.cause != Cause::row_or_key_wrong)
        pg::raise(failure, "could not tell whether the row is damaged");

    heap::Shadow& shadow = heap::Shadow::for_write();
    simple_heap_delete(shadow.cast(table), &position);
    shadow.dismiss();
    table_close(table, NoLock);
    PG_RETURN_VOID();
}
