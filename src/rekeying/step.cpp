// Each change of a key's state is one WAL record, after those that it vouches for, and a step can
// be cut off between any two.

#include "tdeoutput/rekeying/step.hpp"

#include "tdeoutput/heap/reseal.hpp"
#include "tdeoutput/horizon/slots.hpp"
#include "tdeoutput/indexes/reseal.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/locks.hpp"

extern "C" {
#include "storage/proc.h"
#include "storage/procarray.h"
}

namespace tde::rekeying {
namespace {

using keys::StoredKey;

Relation try_open(Oid relation)
{
    return ConditionalLockRelationOid(relation, AccessShareLock) ? try_table_open(relation, NoLock)
                                                                 : nullptr;
}

// A prepared transaction has no process, and has written all that it will.
bool has_writer_before(Relation table, horizon::WideXid limit)
{
    const LockData* locks = GetLockStatusData();
    return std::ranges::any_of(
        std::span(locks->locks, locks->nelements), [&](const LockInstanceData& lock) {
            if (lock.locktag.locktag_type != LOCKTAG_RELATION ||
                lock.locktag.locktag_field1 != MyDatabaseId ||
                lock.locktag.locktag_field2 != RelationGetRelid(table) ||
                (lock.holdMask & ~(LOCKBIT_ON(AccessShareLock) | LOCKBIT_ON(RowShareLock))) == 0)
                return false;
            const PGPROC* process = BackendPidGetProc(lock.pid);
            const TransactionId xid = process != nullptr ? process->xid : InvalidTransactionId;
            return TransactionIdIsValid(xid) && horizon::widen(xid) < limit;
        });
}

class Rekeying {
public:
    Rekeying(Relation store, Relation table, std::span<StoredKey> table_keys, StoredKey& key)
        : store_(store), table_(table), table_keys_(table_keys), key_(key),
          status_(key.record.status())
    {
    }

    Step advance(BlockNumber max_blocks, BufferAccessStrategy strategy)
    {
        const heap::Resealer resealer(table_, table_keys_, key_.record.id());
        if (status_.state != KeyState::resealing && !take_over_writes())
            return {Pace::waiting, 0};
        const Oid toast_oid = table_->rd_rel->reltoastrelid;
        Relation toast = OidIsValid(toast_oid) ? try_open(toast_oid) : nullptr;
        if (OidIsValid(toast_oid) && toast == nullptr)
            return {Pace::waiting, 0};
        measure(toast);

        // Later blocks have only the new key, and VACUUM may have cut earlier ones off.
        BlockNumber count = 0;
        const auto walk = [&](Relation relation, BlockNumber block, BlockNumber total) {
            const BlockNumber end =
                total > 0 ? std::min(total, RelationGetNumberOfBlocks(relation)) : 0;
            for (; block < end && count < max_blocks; ++block, ++count) {
                CHECK_FOR_INTERRUPTS();
                resealer.reseal_page(relation, block, strategy);
            }
            return block < end ? block : total;
        };
        status_.table_blocks_done = walk(table_, status_.table_blocks_done, status_.table_blocks);
        status_.toast_blocks_done = walk(toast, status_.toast_blocks_done, status_.toast_blocks);
        if (toast != nullptr)
            table_close(toast, NoLock);

        BlockNumber blocks_left = max_blocks - count;
        const indexes::Resealing resealing =
            status_.table_blocks_done == status_.table_blocks &&
                    status_.toast_blocks_done == status_.toast_blocks
                ? indexes::reseal_indexes(table_, key_.record.id(), blocks_left, strategy)
                : indexes::Resealing::unfinished;
        const bool is_over = resealing == indexes::Resealing::done;
        if (is_over) {
            keys::record_rekeying(table_, key_.record, table_keys_);
            tell_others(KeyEvent::pages_are_resealed, horizon::next_xid());
            status_ = status_after(status_, KeyEvent::pages_are_resealed);
        }
        save();
        if (resealing == indexes::Resealing::blocked)
            return {Pace::waiting, max_blocks - blocks_left};
        return {is_over ? Pace::finished : Pace::working, max_blocks - blocks_left};
    }

private:
    void save() { keys::set_status(store_, key_, status_); }

    void tell_others(KeyEvent event, horizon::WideXid next_xid = 0)
    {
        for (StoredKey& other : table_keys_)
            if (const KeyStatus status = status_after(other.record.status(), event, next_xid);
                &other != &key_ && status != other.record.status())
                keys::set_status(store_, other, status);
    }

    // True once no backend can still write with an older key.
    bool take_over_writes()
    {
        if (status_.state == KeyState::queued) {
            status_ = status_after(status_, KeyEvent::rekeying_begins);
            save();
        }
        if (status_.next_xid == 0) {
            tell_others(KeyEvent::new_key_takes_writes);
            keys::announce_new_write_key();
            status_ = status_after(status_, KeyEvent::writers_are_told, horizon::next_xid());
            save();
        }
        return !has_writer_before(table_, status_.next_xid);
    }

    // VACUUM FULL of the TOAST table alone moves chunks to blocks that we have passed.
    void measure(Relation toast)
    {
        const KeyStatus before = status_;
        status_ = status_after(status_, KeyEvent::old_writers_are_gone);
        Assert(status_.state == KeyState::resealing);
        if (before.state != status_.state)
            status_.table_blocks = RelationGetNumberOfBlocks(table_);
        if (const Oid file = toast != nullptr ? pg::file_of(toast).number : InvalidOid;
            file != status_.toast_file) {
            status_.toast_file = file;
            status_.toast_blocks = toast != nullptr ? RelationGetNumberOfBlocks(toast) : 0;
            status_.toast_blocks_done = 0;
        }
        if (before.state != status_.state)
            save();
    }

    Relation store_;
    Relation table_;
    std::span<StoredKey> table_keys_;
    StoredKey& key_;
    KeyStatus status_;
};

// False if a rotation, a move or a cancellation has replaced a row.
bool read_again(Relation store, std::span<StoredKey> table_keys)
{
    return std::ranges::all_of(table_keys, [&](StoredKey& key) {
        const std::optional<KeyRecord> now = keys::read_key_at(store, key.position);
        if (!now || now->id() != key.record.id() || !keys::is_key_of(*now, key.record.storage()))
            return false;
        key.record = *now;
        return true;
    });
}

} // namespace

StoredKey* incoming_key(std::span<StoredKey> table_keys)
{
    StoredKey* queued = nullptr;
    for (StoredKey& key : table_keys) {
        if (key.record.status().is_being_introduced())
            return &key;
        if (key.record.status().state == KeyState::queued)
            queued = &key;
    }
    return queued;
}

Step take_rekeying_step(Oid table_oid, std::span<StoredKey> table_keys, BlockNumber max_blocks,
                        BufferAccessStrategy strategy)
{
    Step step{Pace::waiting, 0};
    Relation table = try_open(table_oid);
    if (table == nullptr)
        return step;
    if (pg::try_lock_object(MyDatabaseId, RelationRelationId, table_oid, rekeying_lock_part,
                            ExclusiveLock) &&
        ConditionalLockRelationOid(keys::key_store_oid(), keys::lock_to_add_keys)) {
        Relation store = keys::open_key_store(NoLock);
        if (keys::storage_of(pg::file_of(table)) == table_keys.front().record.storage() &&
            keys::try_keep_out_new_keys(store, table, table_keys) &&
            read_again(store, table_keys) && !keys::withdraw_shared_keys(store, table, table_keys))
            if (StoredKey* key = incoming_key(table_keys))
                step = Rekeying(store, table, table_keys, *key).advance(max_blocks, strategy);
        table_close(store, NoLock);
    }
    table_close(table, NoLock);
    return step;
}

} // namespace tde::rekeying
