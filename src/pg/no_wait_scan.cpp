#include "tdeoutput/pg/no_wait_scan.hpp"

extern "C" {
#include "catalog/pg_inherits.h"
}

namespace tde::pg {

NoWaitScan::NoWaitScan(Oid relation, Oid index, Snapshot snapshot,
                       std::initializer_list<OidEquals> conditions)
    : is_locked_(ConditionalLockRelationOid(relation, AccessShareLock)),
      relation_(RelationIdGetRelation(relation))
{
    if (relation_ == nullptr)
        elog(ERROR, "could not open relation with OID %u", relation);
    if (is_locked_ && OidIsValid(index) && ConditionalLockRelationOid(index, AccessShareLock))
        locked_index_ = index;
    file_ = file_of(relation_);
    set_scan_keys(keys_, conditions);
    scan_ = systable_beginscan(relation_, locked_index_, OidIsValid(locked_index_), snapshot,
                               static_cast<int>(conditions.size()), keys_.data());
}

bool NoWaitScan::finish()
{
    systable_endscan(scan_);
    if (OidIsValid(locked_index_))
        UnlockRelationOid(locked_index_, AccessShareLock);
    if (!is_locked_)
        AcceptInvalidationMessages();
    const bool has_same_file = file_of(relation_) == file_;
    table_close(relation_, is_locked_ ? AccessShareLock : NoLock);
    return has_same_file;
}

List* table_and_ancestors(Relation table)
{
    List* family = lappend_oid(NIL, RelationGetRelid(table));
    if (!table->rd_rel->relispartition)
        return family;
    const auto add_parent = [&](const FormData_pg_inherits& row) {
        family = lappend_oid(family, row.inhparent);
        return true;
    };
    while (any_row_without_waiting<FormData_pg_inherits>(
        InheritsRelationId, InheritsRelidSeqnoIndexId, nullptr,
        {{Anum_pg_inherits_inhrelid, llast_oid(family)}}, add_parent))
        CHECK_FOR_INTERRUPTS();
    return family;
}

} // namespace tde::pg
