#include "tdeoutput/keys/store_truncation.hpp"

#include "tdeoutput/pg/dropped_files.hpp"
#include "tdeoutput/pg/own_messages.hpp"

extern "C" {
#include "catalog/storage_xlog.h"
}

namespace tde::keys {
namespace {

constexpr const char* sync_prefix = "tde_heap sync";

LWLock* truncation_lock = nullptr;
void (*next_storage_redo)(XLogReaderState*) = nullptr;

// Recovery cannot tell which file is a key store.
void redo_storage(XLogReaderState* record)
{
    const bool truncates = (XLogRecGetInfo(record) & ~XLR_INFO_MASK) == XLOG_SMGR_TRUNCATE;
    if (truncates)
        LWLockAcquire(truncation_lock, LW_EXCLUSIVE);
    next_storage_redo(record);
    if (truncates)
        LWLockRelease(truncation_lock);
}

void sync_named_file(ConstBytes message)
{
    if (message.size() != sizeof(pg::Locator))
        return;
    const auto file = load<pg::Locator>(message.data());
    if (SMgrRelation storage = smgropen(file, pg::no_backend); smgrexists(storage, MAIN_FORKNUM))
        sync_store(storage);
}

// Replay drops the buffers of the blocks that go, and with them the zeros that it has yet to write.
void have_standbys_sync(Relation store)
{
    const pg::FileId file = pg::file_of(store);
    static_assert(sizeof file == sizeof(pg::Locator));
    pg::log_own_message(pg::Reader::standby, sync_prefix, {bytes_at(&file, sizeof file)});
}

} // namespace

constexpr pg::SharedArea truncation_area{
    .name = "tde_heap store truncation 1",
    .size = [] { return sizeof(LWLock); },
    .adopt = [](void* memory) { truncation_lock = static_cast<LWLock*>(memory); },
    .initialize = [] { LWLockInitialize(truncation_lock, LWLockNewTrancheId()); }};

void guard_replayed_truncations()
{
    next_storage_redo = std::exchange(RmgrTable[RM_SMGR_ID].rm_redo, redo_storage);
    pg::on_replay_of(sync_prefix, sync_named_file);
}

void truncate_store(Relation store, BlockNumber blocks)
{
    Assert(CheckRelationLockedByMe(store, AccessExclusiveLock, /*orstronger=*/false));
    scrub_store(store, {});
    sync_store(RelationGetSmgr(store));
    have_standbys_sync(store);
    LWLockAcquire(truncation_lock, LW_EXCLUSIVE);
    RelationTruncate(store, blocks);
    LWLockRelease(truncation_lock);
}

Buffer read_unguarded_block(const pg::Locator& file, BlockNumber block)
{
    LWLockAcquire(truncation_lock, LW_SHARED);
    if (block < smgrnblocks(smgropen(file, pg::no_backend), MAIN_FORKNUM))
        return ReadBufferWithoutRelcache(file, MAIN_FORKNUM, block, RBM_NORMAL, nullptr, true);
    LWLockRelease(truncation_lock);
    return InvalidBuffer;
}

void release_unguarded_block(Buffer buffer)
{
    ReleaseBuffer(buffer);
    LWLockRelease(truncation_lock);
}

} // namespace tde::keys
