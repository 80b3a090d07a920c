// Carries the writer's word on which columns were the key from WAL to the old rows that follow it.
#pragma once

#include "tdeoutput/sealed/old_value_log.hpp"

namespace tde::decode {

class OldKeys {
public:
    // Small enough for a queued tuple's header, and so for its spill file.
    using Id = uint32;
    static constexpr Id untold = 0;

    // Core code: may throw.
    void note(const ReorderBuffer* reorder, TransactionId xid, const sealed::KeyColumns& columns);
    [[nodiscard]] Id current_of(TransactionId xid) const noexcept;

    // For WAL of release 1.0, where they are untold, the catalog has to do.
    [[nodiscard]] sealed::KeyColumns columns_of(Id id, Relation table) const;

private:
    std::vector<sealed::KeyColumns> sets_;
    std::map<sealed::KeyColumns, Id> ids_;
    std::unordered_map<TransactionId, Id> current_;
    std::size_t transaction_limit_ = 0;
};

} // namespace tde::decode
