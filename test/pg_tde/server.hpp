// The server's headers, and what differs between its versions.
#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <functional>
#include <span>
#include <tuple>

extern "C" {
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/heapam_xlog.h"
#include "access/heaptoast.h"
#include "access/hio.h"
#include "access/toast_helper.h"
#include "access/toast_internals.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xlog_internal.h"
#include "access/xloginsert.h"
#include "catalog/catalog.h"
#include "catalog/index.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_am.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "port/pg_bswap.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
}

// Version 15 exports only the companion of an SQL function.
#define SQL_FUNCTION(name)                                                                         \
    PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                                      \
    PG_FUNCTION_INFO_V1(name)

namespace stand_in {

#if PG_VERSION_NUM >= 160000
using Locator = RelFileLocator;
using UpdateIndexes = TU_UpdateIndexes;
constexpr auto set_new_file = &TableAmRoutine::relation_set_new_filelocator;
constexpr auto locator_of = &RelationData::rd_locator;
constexpr auto database_of = &Locator::dbOid;
constexpr auto file_number = &Locator::relNumber;
constexpr auto hot_blocking_columns = &RelationData::rd_hotblockingattr;
constexpr auto hot_blocking_kind = INDEX_ATTR_BITMAP_HOT_BLOCKING;
#else
using Locator = RelFileNode;
using UpdateIndexes = bool;
constexpr auto set_new_file = &TableAmRoutine::relation_set_new_filenode;
constexpr auto locator_of = &RelationData::rd_node;
constexpr auto database_of = &Locator::dbNode;
constexpr auto file_number = &Locator::relNode;
constexpr auto hot_blocking_columns = &RelationData::rd_indexattr;
constexpr auto hot_blocking_kind = INDEX_ATTR_BITMAP_ALL;
#endif

// Stops the server from working out a relation's column sets afresh.
inline void keep_column_sets(Relation relation)
{
    relation->rd_rel->relhasindex = false;
#if PG_VERSION_NUM >= 160000
    relation->rd_attrsvalid = true;
#endif
}

inline Buffer lock_page_with_room(Relation relation, Size length, int options, Buffer* map_page)
{
#if PG_VERSION_NUM >= 160000
    return RelationGetBufferForTuple(relation, length, InvalidBuffer, options, nullptr, map_page,
                                     nullptr, 1);
#else
    return RelationGetBufferForTuple(relation, length, InvalidBuffer, options, nullptr, map_page,
                                     nullptr);
#endif
}

inline void column_changed([[maybe_unused]] TupleDesc descriptor, [[maybe_unused]] int column)
{
#if PG_VERSION_NUM >= 180000
    populate_compact_attribute(descriptor, column);
#endif
}

} // namespace stand_in
