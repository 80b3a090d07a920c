#include "tdeoutput/conversion/mirror.hpp"

#include "tdeoutput/conversion/transactions.hpp"
#include "tdeoutput/horizon/slots.hpp"
#include "tdeoutput/pg/compat.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/origins.hpp"
#include "tdeoutput/pg/pages.hpp"

extern "C" {
#include "access/hio.h"
#include "access/xloginsert.h"
#include "executor/executor.h"
#include "storage/procarray.h"
}

namespace tde::conversion {
namespace {

using State = MappedRow::State;

// InvalidTransactionId precedes all others.
TransactionId later_of(TransactionId one, TransactionId other)
{
    return TransactionIdPrecedes(one, other) ? other : one;
}

void set_xmin(HeapTupleHeader header, TransactionId xmin)
{
    HeapTupleHeaderSetXmin(header, xmin);
    header->t_infomask &= ~(HEAP_XMIN_FROZEN | HEAP_COMBOCID);
    header->t_infomask |= TransactionIdIsValid(xmin) ? HEAP_XMIN_COMMITTED : HEAP_XMIN_INVALID;
}

void set_xmax(HeapTupleHeader header, TransactionId xmax)
{
    HeapTupleHeaderSetXmax(header, xmax);
    header->t_infomask &= ~HEAP_COMBOCID;
    header->t_infomask |= HEAP_XMAX_COMMITTED;
}

} // namespace

void LostHistory::note_forgotten(TransactionId xid)
{
    forgotten_ = later_of(forgotten_, xid);
}

void LostHistory::note_copied_deletion(TransactionId deleter)
{
    last_deleter_ = later_of(last_deleter_, deleter);
}

void LostHistory::note_index_build(Relation copy)
{
    TransactionId last_dead = GetOldestNonRemovableTransactionId(copy);
    TransactionIdRetreat(last_dead);
    note_forgotten(TransactionIdPrecedes(last_deleter_, last_dead) ? last_deleter_ : last_dead);
}

// This is the server's one record whose replay does nothing but cancel older snapshots.
void LostHistory::tell_standbys(Relation table)
{
    const TransactionId xid = std::exchange(forgotten_, InvalidTransactionId);
    if (!TransactionIdIsNormal(xid) || !XLogStandbyInfoActive() || !RelationIsPermanent(table))
        return;
    xl_btree_reuse_page record = pg::snapshot_conflict(table, {horizon::widen(xid)});
    XLogBeginInsert();
    XLogRegisterData(reinterpret_cast<char*>(&record), SizeOfBtreeReusePage);
    XLogInsert(RM_BTREE_ID, XLOG_BTREE_REUSE_PAGE);
}

Mirror::Mirror(Relation table, Relation copy, MirrorState& state)
    : table_(table), copy_(copy), state_(&state), table_size_(RelationGetNumberOfBlocks(table)),
      horizon_(later_of(GetOldestNonRemovableTransactionId(table), copy->rd_rel->relfrozenxid)),
      executor_(CreateExecutorState()), indexes_(pg::allocate<ResultRelInfo>()),
      source_(table_slot_create(table, nullptr)),
      target_(MakeSingleTupleTableSlot(RelationGetDescr(copy), &TTSOpsHeapTuple))
{
    // Index expressions are the owner's code.
    GetUserIdAndSecContext(&user_, &security_);
    SetUserIdAndSecContext(table->rd_rel->relowner, security_ | SECURITY_RESTRICTED_OPERATION);
    settings_level_ = NewGUCNestLevel();
    pg::restrict_search_path();

    InitResultRelInfo(indexes_, copy, 0, nullptr, 0);
    ExecOpenIndices(indexes_, false);
    GetPerTupleExprContext(executor_)->ecxt_scantuple = target_;
    if (RelationGetNumberOfBlocks(copy) < state.copy_size)
        ReleaseBulkInsertStatePin(state.writing); // a vacuum has cut off the blocks that it knows
}

void Mirror::finish()
{
    // The server's own function would also forget the empty blocks that it has added.
    if (BufferIsValid(state_->writing->current_buf))
        ReleaseBuffer(std::exchange(state_->writing->current_buf, InvalidBuffer));
    state_->copy_size = RelationGetNumberOfBlocks(copy_);
    ExecDropSingleTupleTableSlot(source_);
    ExecDropSingleTupleTableSlot(target_);
    ExecCloseIndices(indexes_);
    FreeExecutorState(executor_);
    AtEOXact_GUC(false, settings_level_);
    SetUserIdAndSecContext(user_, security_);
}

Mirror::Result Mirror::update(BlockNumber block)
{
    CHECK_FOR_INTERRUPTS();
    Result result;
    // The pin keeps the rows from being pruned.
    const Buffer buffer = block < table_size_ ? ReadBufferExtended(table_, MAIN_FORKNUM, block,
                                                                   RBM_NORMAL, state_->reading)
                                              : InvalidBuffer;
    const std::span<const Version> versions =
        BufferIsValid(buffer) ? read_versions(buffer, result) : std::span<const Version>();
    const std::span<MappedRow> rows = state_->map.load(block, versions.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
        ItemPointerData position;
        ItemPointerSet(&position, block, i + FirstOffsetNumber);
        update_row(rows[i], i < versions.size() ? versions[i] : Version{}, position, result);
    }
    if (BufferIsValid(buffer))
        ReleaseBuffer(buffer);
    apply_patches();
    if (result.has_changed)
        state_->map.save();
    return result;
}

std::span<const Mirror::Version> Mirror::read_versions(Buffer buffer, Result& result)
{
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    Page page = BufferGetPage(buffer);
    const BlockNumber block = BufferGetBlockNumber(buffer);
    const std::size_t count = PageGetMaxOffsetNumber(page);
    if (count > versions_.size())
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("block %u of table \"%s\" has too many line pointers", block,
                       RelationGetRelationName(table_)));
    std::fill_n(versions_.begin(), count, Version{});
    pg::for_each_tuple(table_, block, page, [&](HeapTupleData& tuple) {
        TransactionId deleter = InvalidTransactionId;
        const HTSV_Result state = HeapTupleSatisfiesVacuumHorizon(&tuple, buffer, &deleter);
        result.is_pending |=
            state == HEAPTUPLE_INSERT_IN_PROGRESS || state == HEAPTUPLE_DELETE_IN_PROGRESS;
        HeapTupleHeader header = tuple.t_data;
        versions_[ItemPointerGetOffsetNumber(&tuple.t_self) - FirstOffsetNumber] = {
            .is_committed = state != HEAPTUPLE_DEAD && state != HEAPTUPLE_INSERT_IN_PROGRESS,
            .is_frozen = HeapTupleHeaderXminFrozen(header),
            .was_updated = !ItemPointerEquals(&tuple.t_self, &header->t_ctid),
            .xmin = HeapTupleHeaderGetRawXmin(header),
            .deleter = state == HEAPTUPLE_RECENTLY_DEAD ? deleter : InvalidTransactionId};
    });
    LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
    return std::span(versions_).first(count);
}

void Mirror::update_row(MappedRow& row, const Version& version, ItemPointerData position,
                        Result& result)
{
    if (row.state != State::unknown && (!version.is_committed || version.xmin != row.xmin)) {
        if (row.state == State::live)
            remove(row.copy, Version{}); // it was pruned, so no snapshot sees it
        row = {};
        result.has_changed = true;
    }
    const bool is_deleted = TransactionIdIsValid(version.deleter);
    if (!version.is_committed || row.state == State::settled ||
        (row.state == State::live && !is_deleted))
        return;
    // TOAST values are deleted under our own id, and must not die before their row.
    if (is_deleted && TransactionIdFollows(version.deleter, GetCurrentTransactionId())) {
        result.is_pending = true;
        return;
    }

    result.has_changed = true;
    const std::optional<ItemPointerData> place =
        row.state == State::live ? row.copy : insert(position, version);
    if (place && is_deleted)
        remove(*place, version);
    row = {version.xmin, place.value_or(ItemPointerData{}),
           is_deleted ? State::settled : State::live};
}

// Null if the row is dead.
HeapTuple Mirror::read_row(ItemPointerData position, const Version& version)
{
    const bool is_deleted = TransactionIdIsValid(version.deleter);
    if (is_deleted && TransactionIdPrecedes(version.deleter, horizon_))
        return nullptr;
    if (!table_tuple_fetch_row_version(table_, &position, SnapshotAny, source_))
        elog(ERROR, "a row of table \"%s\" has gone from under a pin",
             RelationGetRelationName(table_));
    slot_getallattrs(source_);
    TupleDesc descriptor = RelationGetDescr(copy_);
    for (int i = 0; i < descriptor->natts; ++i)
        source_->tts_isnull[i] |= TupleDescAttr(descriptor, i)->attisdropped;
    HeapTuple row = heap_form_tuple(descriptor, source_->tts_values, source_->tts_isnull);
    ExecClearTuple(source_);
    if (!is_deleted || !HeapTupleHasExternal(row))
        return row;

    // Our snapshot does not keep the values of a row that was deleted before it.
    const auto has_died = [&](int state) {
        return state != ERRCODE_QUERY_CANCELED &&
               TransactionIdPrecedes(version.deleter, GetOldestNonRemovableTransactionId(table_));
    };
    return try_in_subtransaction([&] { row = toast_flatten_tuple(row, descriptor); }, has_died)
               ? row
               : nullptr;
}

// Nothing if the row needs no copy.
std::optional<ItemPointerData> Mirror::insert(ItemPointerData position, const Version& version)
{
    MemoryContext previous = MemoryContextSwitchTo(GetPerTupleMemoryContext(executor_));
    std::optional<ItemPointerData> place;
    if (HeapTuple row = read_row(position, version)) {
        const bool is_old = version.is_frozen || TransactionIdPrecedes(version.xmin, horizon_);
        ExecStoreHeapTuple(row, target_, /*shouldFree=*/true);
        pg::write_with_origin(pg::conversion_origin, [&] {
            table_tuple_insert(copy_, target_, GetCurrentCommandId(true),
                               TABLE_INSERT_NO_LOGICAL | (is_old ? TABLE_INSERT_FROZEN : 0),
                               state_->writing);
        });
        place = target_->tts_tid;
        add_index_entries();
        ExecClearTuple(target_);
        if (!is_old)
            patches_[patch_count_++] = {*place, version.xmin, std::nullopt};
        else if (!version.is_frozen)
            state_->history.note_forgotten(version.xmin);
    } else {
        state_->history.note_forgotten(version.deleter);
    }
    MemoryContextSwitchTo(previous);
    ResetPerTupleExprContext(executor_);
    return place;
}

void Mirror::add_index_entries()
{
    for (int i = 0; i < indexes_->ri_NumIndices; ++i) {
        IndexInfo* info = indexes_->ri_IndexRelationInfo[i];
        if (!info->ii_ReadyForInserts)
            continue;
        if (info->ii_Predicate != NIL && info->ii_PredicateState == nullptr)
            info->ii_PredicateState = ExecPrepareQual(info->ii_Predicate, executor_);
        if (!ExecQual(info->ii_PredicateState, GetPerTupleExprContext(executor_)))
            continue;
        std::array<Datum, INDEX_MAX_KEYS> values;
        std::array<bool, INDEX_MAX_KEYS> nulls;
        FormIndexDatum(info, target_, executor_, values.data(), nulls.data());
        index_insert(indexes_->ri_IndexRelationDescs[i], values.data(), nulls.data(),
                     &target_->tts_tid, copy_, UNIQUE_CHECK_NO, false, info);
    }
}

// An updated row does not lead to its successor. It is marked as one that has left its partition,
// so that a statement which would follow it fails to serialize, instead of missing the row.
void Mirror::remove(ItemPointerData place, const Version& version)
{
    CommandCounterIncrement(); // the row may be this command's
    TM_Result outcome = TM_Ok;
    pg::write_with_origin(pg::conversion_origin, [&] {
        TM_FailureData failure;
        outcome = table_tuple_delete(copy_, &place, GetCurrentCommandId(true), SnapshotAny,
                                     InvalidSnapshot, false, &failure, version.was_updated);
    });
    if (outcome != TM_Ok)
        elog(ERROR, "the copy of table \"%s\" was changed concurrently",
             RelationGetRelationName(table_));

    if (TransactionIdPrecedes(version.deleter, horizon_)) {
        patches_[patch_count_++] = {place, InvalidTransactionId, std::nullopt};
        state_->history.note_forgotten(version.deleter);
    } else {
        patches_[patch_count_++] = {place, std::nullopt, version.deleter};
        state_->history.note_copied_deletion(version.deleter);
    }
}

// Only the bytes that change are logged. Where a standby has other hint bits, both are true.
void Mirror::apply_patches()
{
    // That check masks no hint bits after a delta, and would end recovery over them.
    const int flags = wal_consistency_checking[RM_GENERIC_ID] ? GENERIC_XLOG_FULL_IMAGE : 0;
    const auto block_of = [&](std::size_t i) {
        return ItemPointerGetBlockNumber(&patches_[i].place);
    };
    for (std::size_t i = 0; i < patch_count_;) {
        const BlockNumber block = block_of(i);
        const Buffer buffer = ReadBuffer(copy_, block);
        LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
        GenericXLogState* log = GenericXLogStart(copy_);
        Page page = GenericXLogRegisterBuffer(log, buffer, flags);
        for (; i < patch_count_ && block_of(i) == block; ++i) {
            const Patch& patch = patches_[i];
            HeapTupleData tuple{};
            pg::point_at(tuple, page, ItemPointerGetOffsetNumber(&patch.place));
            if (patch.xmin)
                set_xmin(tuple.t_data, *patch.xmin);
            if (patch.xmax)
                set_xmax(tuple.t_data, *patch.xmax);
        }
        GenericXLogFinish(log);
        UnlockReleaseBuffer(buffer);
    }
    patch_count_ = 0;
}

} // namespace tde::conversion
