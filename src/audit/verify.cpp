// tde_heap.verify(). It takes a reader's locks, and checks the rows that its snapshot shows.

#include "tdeoutput/audit/index_check.hpp"
#include "tdeoutput/audit/toast_check.hpp"
#include "tdeoutput/heap/unsealed_rows.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/btree.hpp"
#include "tdeoutput/pg/own_table.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/pg/rows.hpp"
#include "tdeoutput/sealed/sealing.hpp"

extern "C" {
#include "catalog/pg_inherits.h"

TDE_SQL_FUNCTION(tde_heap_verify);
}

namespace {

using namespace tde;
using namespace tde::audit;
using Kind = Damage::Kind;

class RowCheck {
public:
    // `toast` is null if the table has none.
    RowCheck(Relation table, Report& report, Opener& opener, ToastCheck* toast)
        : table_(table), report_(&report), opener_(&opener), toast_(toast), pages_(table),
          columns_(pg::describe_columns(RelationGetDescr(table))),
          row_(pg::allocate_tuple(CurrentMemoryContext, BLCKSZ))
    {
    }

    void look(Buffer buffer) { pages_.look(buffer); }
    [[nodiscard]] Bitmapset* empty_blocks() const { return pages_.empty_blocks(); }

    void examine(Page copy, PageFindings& findings)
    {
        pages_.for_each_row(copy, Kind::row, findings,
                            [&](HeapTupleData& stored) { examine_row(stored, findings); });
    }

    void take(Damage damage)
    {
        if (damage.item != InvalidOffsetNumber)
            ItemPointerSet(&damage.row, damage.block, damage.item);
        report_->add(table_, damage);
    }

private:
    void examine_row(HeapTupleData& stored, PageFindings& findings)
    {
        const OffsetNumber item = ItemPointerGetOffsetNumber(&stored.t_self);
        if (heap::is_unsealed(stored)) {
            findings.add(Kind::row, item,
                         "It is not encrypted, or its header is damaged. If an extension wrote it, "
                         "tde_heap.recover_rows() seals it.");
            return;
        }
        const Opener::Outcome outcome =
            opener_->open({}, sealed::envelope_of(&stored),
                          bytes_at(row_->t_data, BLCKSZ).data() + RowImage::omitted_size);
        if (outcome == Opener::Outcome::damaged)
            findings.add(Kind::row, item, opener_->detail());
        if (outcome != Opener::Outcome::opened)
            return;

        row_->t_len = stored.t_len - sealed::sealed_row_overhead;
        const std::optional<RowImage> image = RowImage::parse(pg::image_of(row_));
        if (!image || !row_is_well_formed(*image, columns_))
            findings.add(Kind::row, item, "It is authentic, but does not fit the table's columns.");
        else if (image->has_external())
            examine_values(stored.t_self, findings);
    }

    void examine_values(ItemPointerData position, PageFindings& findings)
    {
        TupleDesc descriptor = RelationGetDescr(table_);
        const pg::RowValues values = pg::split_row(row_, descriptor);
        for (int i = 0; i < descriptor->natts; ++i) {
            const FormData_pg_attribute* column = TupleDescAttr(descriptor, i);
            const std::optional<varatt_external> pointer = pg::pointer_in(values, descriptor, i);
            if (!pointer || column->attisdropped)
                continue;
            const char* fault =
                toast_ != nullptr && pointer->va_toastrelid == table_->rd_rel->reltoastrelid
                    ? toast_->fault_of(*pointer, position)
                    : "It points to another table's TOAST value.";
            if (fault != nullptr)
                findings.add(Kind::toast_value, position.ip_posid,
                             psprintf("Column %s cannot be read. %s",
                                      quote_identifier(NameStr(column->attname)), fault));
        }
    }

    Relation table_;
    Report* report_;
    Opener* opener_;
    ToastCheck* toast_;
    HeapPages pages_;
    Columns columns_;
    HeapTuple row_; // the one that is open
};

// Returns its pages of zeros.
Bitmapset* check_rows(Relation table, Report& report)
{
    Opener opener(table, report);
    if (!OidIsValid(table->rd_rel->reltoastrelid)) {
        RowCheck rows(table, report, opener, nullptr);
        walk_pages(table, rows);
        return rows.empty_blocks();
    }
    Relation toast = table_open(table->rd_rel->reltoastrelid, AccessShareLock);
    ToastCheck values(toast, report, opener);
    values.check_chunks();
    RowCheck rows(table, report, opener, &values);
    walk_pages(table, rows);
    values.finish();
    table_close(toast, AccessShareLock);
    return rows.empty_blocks();
}

void check_table(Relation table, const pg::ResultSet& result)
{
    if (RELATION_IS_OTHER_TEMP(table) || (RecoveryInProgress() && !RelationIsPermanent(table))) {
        ereport(NOTICE, errmsg("skipping table \"%s\": this session has no access to its file",
                               pg::qualified_name(table)));
        return;
    }
    Report report(result, table);
    CheckedTable checked{table, false, nullptr};
    if (const ErrorData* error =
            catch_damage([&] { checked.empty_blocks = check_rows(table, report); }))
        report.add(table, {Kind::page, describe(*error)});
    checked.is_sound = report.damage_count() == 0 && !report.lacks_any_key();

    const List* indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes); ++i) {
        Relation index = try_relation_open(list_nth_oid(indexes, i), AccessShareLock);
        if (index == nullptr)
            continue;
        if (pg::is_btree(index) && index->rd_index->indisready)
            if (const ErrorData* error = catch_damage([&] { check_index(index, checked, report); }))
                report.add(index, {Kind::index, describe(*error)});
        relation_close(index, AccessShareLock);
    }
}

// False if it is not ours. Its lock goes at once, so that ten thousand partitions need only one.
bool check_member(Oid oid, const pg::ResultSet& result)
{
    Relation table = try_relation_open(oid, AccessShareLock);
    const bool is_ours = table != nullptr && keys::is_tde_heap_table(*table->rd_rel);
    if (is_ours) {
        MemoryContext caller = MemoryContextSwitchTo(
            AllocSetContextCreate(CurrentMemoryContext, "tde_heap verify", ALLOCSET_DEFAULT_SIZES));
        check_table(table, result);
        MemoryContextDelete(MemoryContextSwitchTo(caller));
    }
    if (table != nullptr)
        relation_close(table, AccessShareLock);
    return is_ours;
}

} // namespace

Datum tde_heap_verify(PG_FUNCTION_ARGS)
{
    pg::require_preloaded();
    const pg::ResultSet result(fcinfo);
    const Oid oid = PG_GETARG_OID(0);
    Relation root = pg::open_own_table(oid, AccessShareLock);
    const List* members =
        PG_GETARG_BOOL(1) ? find_all_inheritors(oid, NoLock, nullptr) : lappend_oid(NIL, oid);

    // Otherwise our reading would wipe out a damaged page, and find nothing.
    const int settings = NewGUCNestLevel();
    set_config_option("zero_damaged_pages", "off", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
                      0, false);
    bool has_any = false;
    for (int i = 0; i < list_length(members); ++i)
        has_any |= check_member(list_nth_oid(members, i), result);
    AtEOXact_GUC(true, settings);

    if (!has_any)
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a tde_heap table", RelationGetRelationName(root)));
    table_close(root, AccessShareLock);
    PG_RETURN_VOID();
}
