// A table's rows in the order of one of its B-trees, for CLUSTER.
#pragma once

#include "tdeoutput/indexes/sealed_sort.hpp"

namespace tde::indexes {

class RowSort final : public SealedSort {
public:
    RowSort(Relation table, Relation index);

    void put(HeapTuple row) { tuplesort_putheaptuple(current_run(), row); }
    // Valid until the next call. Null at the end.
    HeapTuple next_row();

private:
    Tuplesortstate* begin_run(int limit_kb) override;
    ConstBytes take(Tuplesortstate* run) override;
    void find_keys(ConstBytes item, pg::EntryValues& keys) override;

    Relation table_;
    Relation index_;
    IndexInfo* info_;
    EState* executor_;
    TupleTableSlot* slot_;
    StringInfoData item_{};
    HeapTupleData row_{};
};

} // namespace tde::indexes
