// Every difference between PostgreSQL 15, 16, 17 and 18.
#pragma once

#include "tdeoutput/pg/server.hpp"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "tdeoutput supports PostgreSQL 15 to 18"
#endif

extern "C" {
#if PG_VERSION_NUM >= 160000
#include "utils/relfilenumbermap.h"
#else
#include "utils/relfilenodemap.h"
#endif
}

namespace tde::pg {

// Relation files

struct FileId {
    Oid tablespace;
    Oid database;
    Oid number;

    bool operator==(const FileId&) const = default;
};

#if PG_VERSION_NUM >= 160000
using Locator = RelFileLocator;

inline FileId file_id(const Locator& file)
{
    return {file.spcOid, file.dbOid, file.relNumber};
}
inline Locator& locator_of(ReorderBufferChange* change)
{
    return change->data.tp.rlocator;
}
inline FileId file_of(Relation relation)
{
    return file_id(relation->rd_locator);
}
inline Oid relation_of_file(const FileId& file)
{
    return RelidByRelfilenumber(file.tablespace, file.number);
}
#else
using Locator = RelFileNode;

inline FileId file_id(const Locator& file)
{
    return {file.spcNode, file.dbNode, file.relNode};
}
inline Locator& locator_of(ReorderBufferChange* change)
{
    return change->data.tp.relnode;
}
inline FileId file_of(Relation relation)
{
    return file_id(relation->rd_node);
}
inline Oid relation_of_file(const FileId& file)
{
    return RelidByRelfilenode(file.tablespace, file.number);
}
#endif

// Tuples and changes of the reorder buffer

#if PG_VERSION_NUM >= 170000
using QueuedTuple = HeapTupleData;

inline HeapTuple tuple_of(QueuedTuple* queued)
{
    return queued;
}
inline QueuedTuple* as_queued(HeapTuple tuple)
{
    return tuple;
}
#else
using QueuedTuple = ReorderBufferTupleBuf;

inline HeapTuple tuple_of(QueuedTuple* queued)
{
    return queued != nullptr ? &queued->tuple : nullptr;
}
inline QueuedTuple* as_queued(HeapTuple tuple)
{
    if (tuple == nullptr)
        return nullptr;
    auto* queued = static_cast<QueuedTuple*>(palloc0(sizeof(QueuedTuple)));
    queued->tuple = *tuple;
    queued->alloc_tuple_size = tuple->t_len;
    return queued;
}
#endif

#if PG_VERSION_NUM >= 180000
inline constexpr auto allocate_change = ReorderBufferAllocChange;
inline constexpr auto allocate_queued_tuple = ReorderBufferAllocTupleBuf;
#else
inline constexpr auto allocate_change = ReorderBufferGetChange;
inline constexpr auto allocate_queued_tuple = ReorderBufferGetTupleBuf;
#endif

// Columns and indexes

inline bool is_never_stored_as_null(TupleDesc descriptor, int column)
{
#if PG_VERSION_NUM >= 180000
    // A constraint may be NOT VALID, and a virtual generated column is stored as NULL.
    return TupleDescCompactAttr(descriptor, column)->attnullability == ATTNULLABLE_VALID &&
           TupleDescAttr(descriptor, column)->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL;
#else
    return TupleDescAttr(descriptor, column)->attnotnull;
#endif
}

inline IndexScanDesc begin_full_index_scan(Relation table, Relation index)
{
#if PG_VERSION_NUM >= 180000
    return index_beginscan(table, index, SnapshotAny, nullptr, 0, 0);
#else
    return index_beginscan(table, index, SnapshotAny, 0, 0);
#endif
}

} // namespace tde::pg
