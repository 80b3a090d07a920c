#include "tdeoutput/indexes/row_sort.hpp"

extern "C" {
#include "executor/executor.h"
#include "utils/datum.h"
}

namespace tde::indexes {
namespace {

constexpr std::size_t row_offset = MAXALIGN(sizeof(ItemPointerData));

HeapTupleData row_in(ConstBytes item, Relation table)
{
    HeapTupleData row{};
    row.t_len = item.size() - row_offset;
    row.t_self = load<ItemPointerData>(item.data());
    row.t_tableOid = RelationGetRelid(table);
    row.t_data = reinterpret_cast<HeapTupleHeader>(const_cast<std::uint8_t*>(&item[row_offset]));
    return row;
}

} // namespace

RowSort::RowSort(Relation table, Relation index)
    : SealedSort(index), table_(table), index_(index), info_(BuildIndexInfo(index)),
      executor_(CreateExecutorState()),
      slot_(MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple))
{
    GetPerTupleExprContext(executor_)->ecxt_scantuple = slot_;
    initStringInfo(&item_);
}

Tuplesortstate* RowSort::begin_run(int limit_kb)
{
    return tuplesort_begin_cluster(RelationGetDescr(table_), index_, limit_kb, nullptr,
                                   TUPLESORT_NONE);
}

ConstBytes RowSort::take(Tuplesortstate* run)
{
    const HeapTupleData* row = tuplesort_getheaptuple(run, true);
    if (row == nullptr)
        return {};
    enlargeStringInfo(&item_, static_cast<int>(row_offset + row->t_len));
    const Bytes item = bytes_at(item_.data, row_offset + row->t_len);
    store(item.data(), row->t_self);
    memcpy(&item[row_offset], row->t_data, row->t_len);
    return item;
}

void RowSort::find_keys(ConstBytes item, pg::EntryValues& keys)
{
    HeapTupleData row = row_in(item, table_);
    ExecStoreHeapTuple(&row, slot_, false);
    FormIndexDatum(info_, slot_, executor_, keys.values.data(), keys.nulls.data());
    for (int i = 0; i < info_->ii_NumIndexKeyAttrs; ++i)
        if (const FormData_pg_attribute* column = TupleDescAttr(RelationGetDescr(index_), i);
            info_->ii_IndexAttrNumbers[i] == InvalidAttrNumber && !keys.nulls[i])
            keys.values[i] = datumCopy(keys.values[i], column->attbyval, column->attlen);
    ExecClearTuple(slot_);
    ResetPerTupleExprContext(executor_);
}

HeapTuple RowSort::next_row()
{
    const ConstBytes item = next();
    if (item.empty()) {
        ExecDropSingleTupleTableSlot(slot_);
        FreeExecutorState(executor_);
        return nullptr;
    }
    row_ = row_in(item, table_);
    return &row_;
}

} // namespace tde::indexes
