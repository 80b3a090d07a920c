// Catalog scans for decoding, which must never wait for a lock. Its holder may be prepared, or be
// waiting at its commit for this very consumer, and nothing detects that deadlock.
//
// If the lock is not to be had, the heap is read without it. Whoever holds it cannot remove the
// file before committing, and tells everyone first, so a scan that may have lost its file is
// noticed and repeated.
#pragma once

#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/compat.hpp"

namespace tde::pg {

class NoWaitScan {
public:
    // The arguments are those of any_row.
    NoWaitScan(Oid relation, Oid index, Snapshot snapshot,
               std::initializer_list<OidEquals> conditions);

    [[nodiscard]] SysScanDesc scan() const { return scan_; }
    // False if rows may have been missed.
    [[nodiscard]] bool finish();

private:
    bool is_locked_;
    Oid locked_index_ = InvalidOid;
    Relation relation_;
    FileId file_{};
    std::array<ScanKeyData, 2> keys_{};
    SysScanDesc scan_ = nullptr;
};

// True as soon as `test(tuple, scan)` is. It may see a row twice, and must start no other scan.
template <typename Test>
bool any_tuple_without_waiting(Oid relation, Oid index, Snapshot snapshot,
                               std::initializer_list<OidEquals> conditions, const Test& test)
{
    for (;;) {
        NoWaitScan rows(relation, index, snapshot, conditions);
        bool passes = false;
        for (HeapTuple tuple = nullptr;
             !passes && (tuple = systable_getnext(rows.scan())) != nullptr;)
            passes = test(tuple, rows.scan());
        if (rows.finish() || passes)
            return passes;
    }
}

template <typename Row, typename Test>
bool any_row_without_waiting(Oid catalog, Oid index, Snapshot snapshot,
                             std::initializer_list<OidEquals> conditions, const Test& test)
{
    return any_tuple_without_waiting(
        catalog, index, snapshot, conditions, [&](HeapTuple tuple, SysScanDesc) {
            return test(*reinterpret_cast<const Row*>(GETSTRUCT(tuple)));
        });
}

// The table and, if it is a partition, its ancestors. As of the change that is being decoded.
List* table_and_ancestors(Relation table);

} // namespace tde::pg
