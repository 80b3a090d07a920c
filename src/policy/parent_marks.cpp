#include "tdeoutput/policy/parent_marks.hpp"

#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/catalog.hpp"

extern "C" {
#include "catalog/indexing.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_statistic.h"
}

namespace tde::policy {
namespace {

constexpr AttrNumber mark_column = -50;

} // namespace

void mark_parent(Oid table)
{
    if (is_marked_parent(table))
        return;
    std::array<Datum, Natts_pg_statistic> values{};
    std::array<bool, Natts_pg_statistic> nulls{};
    values[Anum_pg_statistic_starelid - 1] = ObjectIdGetDatum(table);
    values[Anum_pg_statistic_staattnum - 1] = Int16GetDatum(mark_column);
    std::fill(&nulls[Anum_pg_statistic_stanumbers1 - 1], nulls.end(), true);
    Relation catalog = table_open(StatisticRelationId, RowExclusiveLock);
    CatalogTupleInsert(catalog,
                       heap_form_tuple(RelationGetDescr(catalog), values.data(), nulls.data()));
    table_close(catalog, RowExclusiveLock);
}

bool is_marked_parent(Oid table)
{
    return SearchSysCacheExists3(STATRELATTINH, ObjectIdGetDatum(table), Int16GetDatum(mark_column),
                                 BoolGetDatum(false));
}

void watch_leaving_partitions(ObjectAccessType event, Oid catalog, Oid object, const void* details)
{
    const bool is_dropped = event == OAT_DROP && catalog == RelationRelationId;
    if (!is_dropped && (event != OAT_POST_ALTER || catalog != InheritsRelationId))
        return;
    // A table that is being attached is no partition yet.
    const std::optional<FormData_pg_class> row = pg::class_row(object);
    if (!row || !row->relispartition ||
        (!keys::is_tde_heap_table(*row) && !is_marked_parent(object)))
        return;
    const Oid parent = is_dropped
                           ? get_partition_parent(object, true)
                           : static_cast<const ObjectAccessPostAlter*>(details)->auxiliary_id;
    LockRelationOid(parent, ShareUpdateExclusiveLock);
    mark_parent(parent);
}

} // namespace tde::policy
