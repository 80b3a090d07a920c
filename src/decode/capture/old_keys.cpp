#include "tdeoutput/decode/capture/old_keys.hpp"

#include "tdeoutput/pg/no_wait_scan.hpp"

namespace tde::decode {
namespace {

// The relcache would miss an index that was dropped later: ANALYZE clears relhasindex in place.
sealed::KeyColumns columns_in_catalog(Relation table)
{
    const char identity = table->rd_rel->relreplident;
    if (identity == REPLICA_IDENTITY_FULL)
        return {};
    Bitmapset* columns = RelationGetIdentityKeyBitmap(table);
    if (columns == nullptr)
        pg::any_row_without_waiting<FormData_pg_index>(
            IndexRelationId, IndexIndrelidIndexId, nullptr,
            {{Anum_pg_index_indrelid, RelationGetRelid(table)}},
            [&](const FormData_pg_index& index) {
                if (!(identity == REPLICA_IDENTITY_INDEX ? index.indisreplident
                                                         : index.indisprimary))
                    return false;
                for (const int16 number : std::span(&index.indkey.values[0], index.indnkeyatts))
                    columns = bms_add_member(columns, number - FirstLowInvalidHeapAttributeNumber);
                return true;
            });
    // With no index left, the key is no column at all.
    return columns != nullptr ? sealed::KeyColumns::of(columns) : sealed::KeyColumns{.count = 1};
}

} // namespace

void OldKeys::note(const ReorderBuffer* reorder, TransactionId xid,
                   const sealed::KeyColumns& columns)
{
    if (current_.size() > transaction_limit_) {
        std::erase_if(current_, [&](const auto& entry) {
            return hash_search(reorder->by_txn, &entry.first, HASH_FIND, nullptr) == nullptr;
        });
        transaction_limit_ = 1000 + 2 * current_.size();
    }
    auto found = ids_.find(columns);
    if (found == ids_.end()) {
        sets_.push_back(columns);
        found = ids_.emplace(columns, static_cast<Id>(sets_.size())).first;
    }
    current_.insert_or_assign(xid, found->second);
}

OldKeys::Id OldKeys::current_of(TransactionId xid) const noexcept
{
    const auto found = current_.find(xid);
    return found != current_.end() ? found->second : untold;
}

sealed::KeyColumns OldKeys::columns_of(Id id, Relation table) const
{
    return id != untold ? sets_[id - 1] : columns_in_catalog(table);
}

} // namespace tde::decode
