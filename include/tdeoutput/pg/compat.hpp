// Every difference between PostgreSQL 15, 16, 17 and 18.
#pragma once

#include "tdeoutput/pg/server.hpp"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "tdeoutput supports PostgreSQL 15 to 18"
#endif

extern "C" {
#include "access/multixact.h"
#include "access/nbtree.h"
#include "access/nbtxlog.h"
#include "access/toast_internals.h"
#include "catalog/index.h"
#include "catalog/pg_proc.h"
#include "commands/cluster.h"
#include "commands/tablecmds.h"
#include "commands/vacuum.h"
#include "nodes/nodeFuncs.h"
#include "replication/message.h"
#include "replication/slot.h"
#include "storage/smgr.h"
#include "utils/acl.h"
#include "utils/guc_tables.h"
#include "utils/sampling.h"
#include "utils/sortsupport.h"
#if PG_VERSION_NUM >= 160000
#include "nodes/miscnodes.h"
#include "utils/relfilenumbermap.h"
#else
#include "utils/relfilenodemap.h"
#endif
}

// Use within extern "C". On 15 the server's macro leaves the function itself hidden.
#define TDE_SQL_FUNCTION(name)                                                                     \
    PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                                      \
    PG_FUNCTION_INFO_V1(name)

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
inline constexpr auto create_file_callback = &TableAmRoutine::relation_set_new_filelocator;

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
inline constexpr auto drop_buffers = DropRelationsAllBuffers;
#else
using Locator = RelFileNode;
inline constexpr auto create_file_callback = &TableAmRoutine::relation_set_new_filenode;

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
inline constexpr auto drop_buffers = DropRelFileNodesAllBuffers;
#endif

inline const char* path_of(const Locator& file)
{
#if PG_VERSION_NUM >= 180000
    return pstrdup(relpathperm(file, MAIN_FORKNUM).str);
#else
    return relpathperm(file, MAIN_FORKNUM);
#endif
}

// Slots and privileges

inline bool is_invalidated(const ReplicationSlot& slot)
{
#if PG_VERSION_NUM >= 160000
    return slot.data.invalidated != RS_INVAL_NONE;
#else
    return slot.data.invalidated_at != InvalidXLogRecPtr &&
           slot.data.restart_lsn == InvalidXLogRecPtr;
#endif
}

// Its walsender may have to wait for standbys before it reads WAL that is flushed.
inline bool is_failover_slot([[maybe_unused]] const ReplicationSlot& slot)
{
#if PG_VERSION_NUM >= 170000
    return slot.data.failover;
#else
    return false;
#endif
}

// In just that mode.
inline bool has_locked(Oid relation, LOCKMODE mode)
{
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
#if PG_VERSION_NUM >= 170000
    return LockHeldByMe(&tag, mode, false);
#else
    return LockHeldByMe(&tag, mode);
#endif
}

inline bool has_locked_exclusively(Oid relation)
{
    return has_locked(relation, AccessExclusiveLock);
}

inline constexpr bool has_decoding_on_standbys = PG_VERSION_NUM >= 160000;
inline constexpr bool has_methods_of_partitioned_tables = PG_VERSION_NUM >= 170000;

#if PG_VERSION_NUM >= 160000
inline constexpr auto backend_status_at = pgstat_get_local_beentry_by_index;
#else
inline constexpr auto backend_status_at = pgstat_fetch_stat_local_beentry;
#endif

inline bool owns_relation(Oid relation)
{
#if PG_VERSION_NUM >= 160000
    return object_ownercheck(RelationRelationId, relation, GetUserId());
#else
    return pg_class_ownercheck(relation, GetUserId());
#endif
}

#if PG_VERSION_NUM >= 170000
inline constexpr auto check_right_to_refresh = RangeVarCallbackMaintainsTable;
#else
inline constexpr auto check_right_to_refresh = RangeVarCallbackOwnsTable;
#endif

// Tuples and changes of the reorder buffer

#if PG_VERSION_NUM >= 170000
using QueuedTuple = HeapTupleData;

inline HeapTuple tuple_of(QueuedTuple* queued)
{
    return queued;
}
#else
using QueuedTuple = ReorderBufferTupleBuf;

inline HeapTuple tuple_of(QueuedTuple* queued)
{
    return queued != nullptr ? &queued->tuple : nullptr;
}
#endif

inline QueuedTuple* hold(HeapTuple tuple, QueuedTuple& holder)
{
    if (tuple == nullptr)
        return nullptr;
    *tuple_of(&holder) = *tuple;
    return &holder;
}

inline bool has_row(const ReorderBufferChange* change)
{
    return change->data.tp.oldtuple != nullptr || change->data.tp.newtuple != nullptr;
}

#if PG_VERSION_NUM >= 180000
inline constexpr auto allocate_change = ReorderBufferAllocChange;
inline constexpr auto free_change = ReorderBufferFreeChange;
inline constexpr auto allocate_queued_tuple = ReorderBufferAllocTupleBuf;
#else
inline constexpr auto allocate_change = ReorderBufferGetChange;
inline constexpr auto free_change = ReorderBufferReturnChange;
inline constexpr auto allocate_queued_tuple = ReorderBufferGetTupleBuf;
#endif

#if PG_VERSION_NUM >= 180000
inline constexpr int prepared_flag = RBTXN_IS_PREPARED;
#else
inline constexpr int prepared_flag = RBTXN_PREPARE;
#endif

// Every invalidation after which pgoutput decides anew how to send a table, or all tables.
inline void watch_publishing(RelcacheCallbackFunction of_table, SyscacheCallbackFunction of_all)
{
    CacheRegisterRelcacheCallback(of_table, 0);
#if PG_VERSION_NUM >= 180000
    CacheRegisterRelSyncCallback(of_table, 0);
#endif
    for (const int cache :
         {PUBLICATIONOID, PUBLICATIONRELMAP, PUBLICATIONNAMESPACEMAP, NAMESPACEOID})
        CacheRegisterSyscacheCallback(cache, of_all, 0);
}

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

inline Snapshot toast_snapshot([[maybe_unused]] SnapshotData& space)
{
#if PG_VERSION_NUM >= 180000
    return get_toast_snapshot();
#else
    init_toast_snapshot(&space);
    return &space;
#endif
}

// After a change to one of a descriptor's attributes.
inline void note_changed_column([[maybe_unused]] TupleDesc descriptor, [[maybe_unused]] int column)
{
#if PG_VERSION_NUM >= 180000
    populate_compact_attribute(descriptor, column);
#endif
}

// B-trees

inline void prepare_sort_support(Relation index, bool is_reversed, SortSupport support)
{
#if PG_VERSION_NUM >= 180000
    PrepareSortSupportFromIndexRel(index, is_reversed, support);
#else
    PrepareSortSupportFromIndexRel(
        index, is_reversed ? BTGreaterStrategyNumber : BTLessStrategyNumber, support);
#endif
}

// Locked for reading, or InvalidBuffer if the tree is empty.
inline Buffer leftmost_page(Relation index, uint32 level)
{
#if PG_VERSION_NUM >= 170000
    return _bt_get_endpoint(index, level, false);
#else
    return _bt_get_endpoint(index, level, false, nullptr);
#endif
}

inline void share_instrumentation([[maybe_unused]] IndexScanDesc from,
                                  [[maybe_unused]] IndexScanDesc to)
{
#if PG_VERSION_NUM >= 180000
    to->instrument = from->instrument;
#endif
}

// For a scan that has just been given its keys.
template <typename Use>
void for_each_skip_key([[maybe_unused]] IndexScanDesc scan, [[maybe_unused]] const Use& use)
{
#if PG_VERSION_NUM >= 180000
    _bt_preprocess_keys(scan);
    const auto* state = static_cast<BTScanOpaque>(scan->opaque);
    for (ScanKeyData& key : std::span(state->keyData, state->numberOfKeys))
        if ((key.sk_flags & SK_BT_SKIP) != 0)
            use(key);
#endif
}

// Since 18, the workers of a parallel scan pass stored values to one another.
template <Relation (*stored_form_of)(Relation)>
void estimate_parallel_scans_with([[maybe_unused]] IndexAmRoutine& routine)
{
#if PG_VERSION_NUM >= 180000
    routine.amestimateparallelscan = [](Relation index, int keys, int order_keys) {
        return btestimateparallelscan(stored_form_of(index), keys, order_keys);
    };
#endif
}

// Planner statistics

// `column` is null for an expression of a statistics object.
inline void set_statistics_target(VacAttrStats& stats,
                                  [[maybe_unused]] const FormData_pg_attribute* column, int target)
{
#if PG_VERSION_NUM >= 170000
    stats.attstattarget = target;
#else
    stats.attr = static_cast<Form_pg_attribute>(palloc0(sizeof(FormData_pg_attribute)));
    stats.attr->atttypid = stats.attrtypid;
    if (column != nullptr)
        memcpy(stats.attr, column, ATTRIBUTE_FIXED_PART_SIZE);
    stats.attr->attstattarget = static_cast<int16>(target);
#endif
}

inline bool is_virtual([[maybe_unused]] const FormData_pg_attribute& column)
{
#if PG_VERSION_NUM >= 180000
    return column.attgenerated == ATTRIBUTE_GENERATED_VIRTUAL;
#else
    return false;
#endif
}

// The count that makes autovacuum analyze a table. It does not roll back.
inline void add_changed_rows(PgStat_TableStatus& pending, int64 count)
{
#if PG_VERSION_NUM >= 160000
    pending.counts.changed_tuples += count;
#else
    pending.t_counts.t_changed_tuples += count;
#endif
}

// Also checks for interrupts.
inline void analyze_delay_point()
{
#if PG_VERSION_NUM >= 180000
    vacuum_delay_point(/*is_analyze=*/true);
#else
    vacuum_delay_point();
#endif
}

// As the server's maintenance commands do.
inline void restrict_search_path()
{
#if PG_VERSION_NUM >= 170000
    RestrictSearchPath();
#endif
}

// Moves an ANALYZE scan to each block that the sampler picks, reading ahead, and calls `visit`.
template <typename Visit>
void for_each_sampled_block(TableScanDesc scan, BlockSamplerData& sampler,
                            BufferAccessStrategy strategy, const Visit& visit)
{
#if PG_VERSION_NUM >= 170000
    const auto next_block = [](ReadStream*, void* state, void*) {
        auto* blocks = static_cast<BlockSampler>(state);
        return BlockSampler_HasMore(blocks) ? BlockSampler_Next(blocks) : InvalidBlockNumber;
    };
    ReadStream* stream = read_stream_begin_relation(READ_STREAM_MAINTENANCE, strategy, scan->rs_rd,
                                                    MAIN_FORKNUM, next_block, &sampler, 0);
    while (table_scan_analyze_next_block(scan, stream))
        visit();
    read_stream_end(stream);
#else
    for (BlockSamplerData ahead = sampler; BlockSampler_HasMore(&sampler);) {
        while (ahead.m < sampler.m + maintenance_io_concurrency && BlockSampler_HasMore(&ahead))
            PrefetchBuffer(scan->rs_rd, MAIN_FORKNUM, BlockSampler_Next(&ahead));
        if (table_scan_analyze_next_block(scan, BlockSampler_Next(&sampler), strategy))
            visit();
    }
#endif
}

inline void set_index_row_count(Relation index, double rows)
{
    vac_update_relstats(index, RelationGetNumberOfBlocks(index), rows, 0,
#if PG_VERSION_NUM >= 180000
                        0,
#endif
                        false, InvalidTransactionId, InvalidMultiXactId, nullptr, nullptr,
                        /*in_outer_xact=*/true);
}

#if PG_VERSION_NUM >= 180000
inline constexpr Oid restore_attribute_stats = F_PG_RESTORE_ATTRIBUTE_STATS;
#else
inline constexpr Oid restore_attribute_stats = InvalidOid;
#endif

inline bool may_execute(Oid function)
{
#if PG_VERSION_NUM >= 160000
    return object_aclcheck(ProcedureRelationId, function, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK;
#else
    return pg_proc_aclcheck(function, GetUserId(), ACL_EXECUTE) == ACLCHECK_OK;
#endif
}

// Nothing if the text is no array of that type. Before 16 that is an error.
inline std::optional<Datum> read_array(const char* text, Oid element, int32 modifier)
{
#if PG_VERSION_NUM >= 160000
    FmgrInfo input;
    fmgr_info(F_ARRAY_IN, &input);
    ErrorSaveContext errors{};
    errors.type = T_ErrorSaveContext;
    Datum array = 0;
    if (!InputFunctionCallSafe(&input, pstrdup(text), element, modifier,
                               reinterpret_cast<Node*>(&errors), &array))
        return std::nullopt;
    return array;
#else
    return OidInputFunctionCall(F_ARRAY_IN, pstrdup(text), element, modifier);
#endif
}

// Calls `visit` for each child of a query or an expression.
inline bool walk_children(Node* node, bool (*visit)(Node*, void*))
{
#if PG_VERSION_NUM >= 160000
    const auto walker = visit;
#else
    const auto walker = reinterpret_cast<bool (*)()>(reinterpret_cast<void (*)()>(visit));
#endif
    return IsA(node, Query) ? query_tree_walker(reinterpret_cast<Query*>(node), walker, nullptr, 0)
                            : expression_tree_walker(node, walker, nullptr);
}

// As TRUNCATE does, for this relation alone.
inline void give_empty_file(Relation relation)
{
#if PG_VERSION_NUM >= 160000
    RelationSetNewRelfilenumber(relation, relation->rd_rel->relpersistence);
#else
    RelationSetNewRelfilenode(relation, relation->rd_rel->relpersistence);
#endif
}

// Copies of a table

// An index like `model` for another table, which may be in a system schema.
inline Oid create_index_like(Relation table, const char* name, Relation model, IndexInfo* info,
                             List* column_names, Oid* operator_classes, Datum options)
{
#if PG_VERSION_NUM >= 170000
    std::array<Datum, INDEX_MAX_KEYS> class_options{};
    for (int i = 0; i < info->ii_NumIndexAttrs; ++i)
        class_options[i] = get_attoptions(RelationGetRelid(model), static_cast<int16>(i + 1));
#endif
    return index_create(table, name, InvalidOid, InvalidOid, InvalidOid, InvalidOid, info,
                        column_names, model->rd_rel->relam, model->rd_rel->reltablespace,
                        model->rd_indcollation, operator_classes,
#if PG_VERSION_NUM >= 170000
                        class_options.data(), model->rd_indoption, nullptr,
#else
                        model->rd_indoption,
#endif
                        options, 0, 0, /*allow_system_table_mods=*/true, /*is_internal=*/true,
                        nullptr);
}

inline xl_btree_reuse_page snapshot_conflict(Relation table, FullTransactionId horizon)
{
#if PG_VERSION_NUM >= 160000
    return {table->rd_locator, 0, horizon, /*isCatalogRel=*/false};
#else
    return {table->rd_node, 0, horizon};
#endif
}

inline void swap_size_estimates(FormData_pg_class& one, FormData_pg_class& other)
{
    std::swap(one.relpages, other.relpages);
    std::swap(one.reltuples, other.reltuples);
    std::swap(one.relallvisible, other.relallvisible);
#if PG_VERSION_NUM >= 180000
    std::swap(one.relallfrozen, other.relallfrozen);
#endif
}

// Shadows of a relation

// Before 17 a storage handle points back at its one owner, whose pointer it clears on closing.
inline void copy_relation(RelationData& copy, Relation original)
{
#if PG_VERSION_NUM >= 170000
    RelationGetSmgr(original);
    copy = *original;
#else
    if (copy.rd_smgr != nullptr) // an error kept it from being returned
        smgrclearowner(&copy.rd_smgr, copy.rd_smgr);
    SMgrRelation storage = RelationGetSmgr(original);
    copy = *original;
    smgrsetowner(&copy.rd_smgr, storage);
#endif
}

inline void return_storage([[maybe_unused]] RelationData& copy, [[maybe_unused]] Relation original)
{
#if PG_VERSION_NUM < 170000
    if (copy.rd_smgr != nullptr)
        smgrsetowner(&original->rd_smgr, copy.rd_smgr);
#endif
}

// Which of the column sets that heap_update cares about an update changes.
struct ChangedColumns {
    bool key;
    bool blocking_hot;
    bool summarized;
};

template <typename Test>
ChangedColumns find_changed_columns(const Test& any_changes)
{
#if PG_VERSION_NUM >= 160000
    return {any_changes(INDEX_ATTR_BITMAP_KEY), any_changes(INDEX_ATTR_BITMAP_HOT_BLOCKING),
            any_changes(INDEX_ATTR_BITMAP_SUMMARIZED)};
#else
    return {any_changes(INDEX_ATTR_BITMAP_KEY), any_changes(INDEX_ATTR_BITMAP_ALL), false};
#endif
}

inline void set_changed_columns(RelationData& relation, ChangedColumns changed, Bitmapset* marker)
{
    relation.rd_pkattr = nullptr;
    relation.rd_idattr = nullptr;
    relation.rd_keyattr = changed.key ? marker : nullptr;
#if PG_VERSION_NUM >= 160000
    relation.rd_attrsvalid = true;
    relation.rd_hotblockingattr = changed.blocking_hot ? marker : nullptr;
    relation.rd_summarizedattr = changed.summarized ? marker : nullptr;
#else
    relation.rd_indexattr = changed.blocking_hot ? marker : nullptr;
#endif
}

// One of the server's own settings. `Setting` is config_bool, config_string and so on.
template <typename Setting>
Setting& server_setting(const char* name)
{
#if PG_VERSION_NUM >= 160000
    return *reinterpret_cast<Setting*>(find_option(name, false, false, ERROR));
#else
    for (config_generic* setting : std::span(get_guc_variables(), GetNumConfigOptions()))
        if (strcmp(setting->name, name) == 0)
            return *reinterpret_cast<Setting*>(setting);
    elog(ERROR, "the server has no setting \"%s\"", name);
    pg_unreachable();
#endif
}

inline Oid table_of(const PgStat_TableStatus& statistics)
{
#if PG_VERSION_NUM >= 160000
    return statistics.id;
#else
    return statistics.t_id;
#endif
}

// As VACUUM FULL does. The caller holds the strongest lock, which stays.
inline void rewrite_and_close(Relation table)
{
    ClusterParams options{};
#if PG_VERSION_NUM >= 180000
    cluster_rel(table, InvalidOid, &options);
#else
    const Oid oid = RelationGetRelid(table);
    table_close(table, NoLock);
    cluster_rel(oid, InvalidOid, &options);
#endif
}

// Unlike the rebuilding after a rewrite, this checks unique and exclusion constraints.
inline void reindex_with_checks(Oid table)
{
    ReindexParams options{};
#if PG_VERSION_NUM >= 170000
    reindex_relation(nullptr, table, REINDEX_REL_CHECK_CONSTRAINTS, &options);
#else
    reindex_relation(table, REINDEX_REL_CHECK_CONSTRAINTS, &options);
#endif
}

// Those that have changed since they were last written.
inline void save_slots()
{
#if PG_VERSION_NUM >= 170000
    CheckPointReplicationSlots(/*is_shutdown=*/false);
#else
    CheckPointReplicationSlots();
#endif
}

// `connect` is walrcv_connect. The connection is for physical replication.
template <typename Connect>
auto connect_as_standby(Connect connect, const char* target, const char* name, char** error)
{
#if PG_VERSION_NUM >= 170000
    return connect(target, /*replication=*/true, /*logical=*/false, /*must_use_password=*/false,
                   name, error);
#elif PG_VERSION_NUM >= 160000
    return connect(target, /*logical=*/false, /*must_use_password=*/false, name, error);
#else
    return connect(target, /*logical=*/false, name, error);
#endif
}

// Before 17, all that extensions wait for is called "Extension".
inline uint32 define_wait_event([[maybe_unused]] const char* name)
{
#if PG_VERSION_NUM >= 170000
    return WaitEventExtensionNew(name);
#else
    return PG_WAIT_EXTENSION;
#endif
}

} // namespace tde::pg
