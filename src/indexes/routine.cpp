#include "tdeoutput/indexes/routine.hpp"

#include "tdeoutput/indexes/build.hpp"
#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/indexes/scan.hpp"
#include "tdeoutput/indexes/takeover.hpp"
#include "tdeoutput/indexes/writes.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/preload.hpp"

extern "C" {
#include "catalog/pg_am.h"
}

namespace tde::indexes {
namespace {

IndexAmRoutine server_routine;
IndexAmRoutine our_routine;
bool has_control = false;

// Takes the place of the routine in an index's cache entry, since nbtree has rd_amcache. The entry
// outlives a rebuild and its rollback, so what we found holds only for one file.
struct Examined {
    IndexAmRoutine routine;
    std::optional<pg::FileId> file;
    SealedIndex* sealed;
    MemoryContext memory; // of `sealed`
};

// Its address tells an Examined from a bare routine.
char* examined_phase_name(int64 phase)
{
    return server_routine.ambuildphasename(phase);
}

Examined* examined_of(Relation index)
{
    return index->rd_indam->ambuildphasename == examined_phase_name
               ? reinterpret_cast<Examined*>(const_cast<IndexAmRoutine*>(index->rd_indam))
               : nullptr;
}

// Until further notice it is a plain index that is yet to be examined.
Examined& start_afresh(Relation index)
{
    Examined* examined = examined_of(index);
    if (examined == nullptr)
        examined = new (MemoryContextAlloc(index->rd_indexcxt, sizeof(Examined))) Examined{};
    if (examined->memory != nullptr)
        MemoryContextDelete(examined->memory);
    *examined = {our_routine, std::nullopt, nullptr, nullptr};
    examined->routine.ambuildphasename = examined_phase_name;
    index->rd_indam = &examined->routine;
    return *examined;
}

void treat_as_sealed(Examined& examined, Relation index)
{
    examined.memory =
        AllocSetContextCreate(index->rd_indexcxt, "tde_heap sealed index", ALLOCSET_SMALL_SIZES);
    examined.sealed = SealedIndex::make(index, examined.memory);
    add_scanning(examined.routine);
    examined.file = pg::file_of(index);
}

// Spares the indexes of plain tables a read.
bool may_be_sealed(Relation index)
{
    const std::optional<FormData_pg_class> table = pg::class_row(index->rd_index->indrelid);
    return !table || (pg::has_own_rows(*table) && table->relam != HEAP_TABLE_AM_OID);
}

SealedIndex* examine(Relation index)
{
    if (IsCatalogRelation(index)) {
        *const_cast<IndexAmRoutine*>(index->rd_indam) = server_routine;
        return nullptr;
    }
    Examined& examined = start_afresh(index);
    if (may_be_sealed(index) && has_label(index))
        treat_as_sealed(examined, index);
    // A concurrent build may yet write a label, and a promotion bring a file that has one.
    else if (index->rd_index->indisready && has_readable_file(index))
        examined.file = pg::file_of(index);
    return examined.sealed;
}

SealedIndex* sealed_btree(Relation index)
{
    const Examined* examined = examined_of(index);
    return examined != nullptr && examined->file == pg::file_of(index) ? examined->sealed
                                                                       : examine(index);
}

IndexBuildResult* build(Relation table, Relation index, IndexInfo* info)
{
    if (IsCatalogRelation(index))
        return server_routine.ambuild(table, index, info);
    start_afresh(index); // a truncation may have kept the file
    return keys::is_tde_heap_table(*table->rd_rel) ? build_sealed(table, index, info)
                                                   : server_routine.ambuild(table, index, info);
}

// For an unlogged index, straight after its build.
void build_empty(Relation index)
{
    if (sealed_btree(index) != nullptr)
        build_sealed_init_fork(index);
    else
        server_routine.ambuildempty(index);
}

bool insert(Relation index, Datum* values, bool* nulls, ItemPointer position, Relation table,
            IndexUniqueCheck check, bool is_unchanged, IndexInfo* info)
{
    if (SealedIndex* sealed = sealed_btree(index))
        return insert_sealed(*sealed, {index, table, values, nulls, *position}, check,
                             is_unchanged);
    return server_routine.aminsert(index, values, nulls, position, table, check, is_unchanged,
                                   info);
}

IndexBulkDeleteResult* bulk_delete(IndexVacuumInfo* info, IndexBulkDeleteResult* counts,
                                   IndexBulkDeleteCallback is_dead, void* state)
{
    SealedIndex* sealed = sealed_btree(info->index);
    return sealed != nullptr ? delete_sealed(*sealed, *info, counts, is_dead, state)
                             : server_routine.ambulkdelete(info, counts, is_dead, state);
}

IndexBulkDeleteResult* clean_up(IndexVacuumInfo* info, IndexBulkDeleteResult* counts)
{
    SealedIndex* sealed = info->analyze_only ? nullptr : sealed_btree(info->index);
    return sealed != nullptr ? clean_up_sealed(*sealed, *info, counts)
                             : server_routine.amvacuumcleanup(info, counts);
}

// This also chooses the callbacks for the rest of the scan.
IndexScanDesc begin(Relation index, int key_count, int order_key_count)
{
    SealedIndex* sealed = sealed_btree(index);
    return sealed != nullptr ? begin_scan(*sealed, index, key_count)
                             : server_routine.ambeginscan(index, key_count, order_key_count);
}

Relation as_nbtree_sees_it(Relation index)
{
    SealedIndex* sealed = sealed_btree(index);
    return sealed != nullptr ? sealed->shadow() : index;
}

Datum handler([[maybe_unused]] PG_FUNCTION_ARGS)
{
    auto* routine = static_cast<IndexAmRoutine*>(palloc(sizeof(IndexAmRoutine)));
    *routine = our_routine;
    PG_RETURN_POINTER(routine);
}

IndexAmRoutine routine_from(Datum result)
{
    const IndexAmRoutine routine = *reinterpret_cast<const IndexAmRoutine*>(result);
    pfree(DatumGetPointer(result));
    return routine;
}

} // namespace

void take_over_btrees()
{
    our_routine = server_routine = routine_from(OidFunctionCall0(F_BTHANDLER));
    our_routine.ambuild = build;
    our_routine.ambuildempty = build_empty;
    our_routine.aminsert = insert;
    our_routine.ambulkdelete = bulk_delete;
    our_routine.amvacuumcleanup = clean_up;
    our_routine.ambeginscan = begin;
    pg::estimate_parallel_scans_with<as_nbtree_sees_it>(our_routine);
    has_control = replace_btree_handler(handler);
}

void confirm_takeover()
{
    const IndexAmRoutine actual = routine_from(OidFunctionCall0(F_BTHANDLER));
    const auto callbacks = [](const IndexAmRoutine& routine) {
        return std::tuple(routine.ambuild, routine.ambuildempty, routine.aminsert,
                          routine.ambulkdelete, routine.amvacuumcleanup, routine.ambeginscan);
    };
    has_control = callbacks(actual) == callbacks(our_routine);
    if (has_control)
        return;
    our_routine = server_routine; // for a library that passes some calls on to us
    ereport(WARNING, errmsg("tde_heap cannot seal indexes on this server"),
            errdetail("The B-tree's handler could not be replaced, or another library has replaced "
                      "it since. Tables with sealed indexes are refused."));
}

bool is_in_control()
{
    return has_control;
}

void refuse_without_control(Relation index)
{
    pg::require_preloaded();
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("index \"%s\" needs sealing, which does not work on this server",
                   pg::qualified_name(index)),
            errhint("The server's log gives the reason, at its start."));
    pg_unreachable();
}

SealedIndex* sealed_index_of(Relation index)
{
    if (!pg::is_btree(index))
        return nullptr;
    if (has_control)
        return sealed_btree(index);
    if (has_label(index))
        refuse_without_control(index);
    return nullptr;
}

SealedIndex& adopt_new_index(Relation index)
{
    Examined& examined = start_afresh(index);
    treat_as_sealed(examined, index);
    return *examined.sealed;
}

} // namespace tde::indexes
