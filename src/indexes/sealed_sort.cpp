#include "tdeoutput/indexes/sealed_sort.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "utils/guc.h"
}

namespace tde::indexes {
namespace {

constexpr std::size_t min_memory = 1 << 20;
// With more, the server's sort could run out of slots, and spill.
constexpr std::size_t max_memory = std::size_t{32} << 30;

} // namespace

struct SealedSort::Source {
    RunFile::Reader reader;
    MemoryContext key_memory;
    ConstBytes item;
    pg::EntryValues keys;
};

SealedSort::SealedSort(Relation index)
    : memory_limit_(
          std::clamp(static_cast<std::size_t>(maintenance_work_mem) << 10, min_memory, max_memory)),
      memory_(AllocSetContextCreate(CurrentMemoryContext, "tde_heap sort", ALLOCSET_SMALL_SIZES)),
      work_memory_(AllocSetContextCreate(memory_, "tde_heap sort's work", ALLOCSET_DEFAULT_SIZES))
{
    const std::size_t count = IndexRelationGetNumberOfKeyAttributes(index);
    orders_ = {pg::allocate<SortSupportData>(count), count};
    for (std::size_t i = 0; i < count; ++i) {
        orders_[i].ssup_cxt = CurrentMemoryContext;
        orders_[i].ssup_collation = index->rd_indcollation[i];
        orders_[i].ssup_nulls_first = (index->rd_indoption[i] & INDOPTION_NULLS_FIRST) != 0;
        orders_[i].ssup_attno = static_cast<AttrNumber>(i + 1);
        pg::prepare_sort_support(index, (index->rd_indoption[i] & INDOPTION_DESC) != 0,
                                 &orders_[i]);
    }
}

int SealedSort::compare(const pg::EntryValues& left, const pg::EntryValues& right) const
{
    int order = 0;
    for (std::size_t i = 0; order == 0 && i < orders_.size(); ++i)
        order = ApplySortComparator(left.values[i], left.nulls[i], right.values[i], right.nulls[i],
                                    &orders_[i]);
    return order;
}

Tuplesortstate* SealedSort::current_run()
{
    if (run_ != nullptr && MemoryContextMemAllocated(work_memory_, true) > memory_limit_)
        spill();
    if (run_ == nullptr) {
        MemoryContext previous = MemoryContextSwitchTo(work_memory_);
        run_ = begin_run(MAX_KILOBYTES);
        MemoryContextSwitchTo(previous);
    }
    return run_;
}

void SealedSort::spill()
{
    MemoryContext previous = MemoryContextSwitchTo(memory_);
    if (file_ == nullptr)
        file_ = new (palloc(sizeof(RunFile))) RunFile();
    tuplesort_performsort(run_);
    for (ConstBytes item; !(item = take(run_)).empty();) {
        CHECK_FOR_INTERRUPTS();
        file_->append(item);
    }
    waiting_runs_ = lappend(waiting_runs_, reinterpret_cast<void*>(file_->end_run()));
    MemoryContextSwitchTo(previous);
    tuplesort_end(std::exchange(run_, nullptr));
    MemoryContextReset(work_memory_);
}

void SealedSort::end_input()
{
    if (file_ == nullptr) {
        tuplesort_performsort(current_run());
        return;
    }
    if (run_ != nullptr)
        spill();
    const int max_sources = static_cast<int>(memory_limit_ / (2 * RunFile::block_size));
    while (list_length(waiting_runs_) > max_sources) {
        begin_merge(std::min(max_sources, list_length(waiting_runs_) - max_sources + 1));
        for (ConstBytes item; !(item = next_merged()).empty();)
            file_->append(item);
        waiting_runs_ = lappend(waiting_runs_, reinterpret_cast<void*>(file_->end_run()));
    }
    begin_merge(list_length(waiting_runs_));
}

bool SealedSort::advance(Source& source)
{
    source.item = source.reader.next();
    if (source.item.empty())
        return false;
    MemoryContextReset(source.key_memory);
    MemoryContext previous = MemoryContextSwitchTo(source.key_memory);
    find_keys(source.item, source.keys);
    MemoryContextSwitchTo(previous);
    return true;
}

bool SealedSort::comes_later(const Source* left, const Source* right) const
{
    if (const int order = compare(left->keys, right->keys))
        return order > 0;
    auto left_position = load<ItemPointerData>(left->item.data());
    auto right_position = load<ItemPointerData>(right->item.data());
    return ItemPointerCompare(&left_position, &right_position) > 0;
}

void SealedSort::begin_merge(std::size_t count)
{
    MemoryContextReset(work_memory_);
    MemoryContext previous = MemoryContextSwitchTo(work_memory_);
    auto** sources = pg::allocate<Source*>(count);
    std::size_t kept = 0;
    for (std::size_t i = 0; i < count; ++i) {
        const auto start = reinterpret_cast<int64>(list_nth(waiting_runs_, static_cast<int>(i)));
        sources[kept] = new (palloc(sizeof(Source))) Source{
            RunFile::Reader(*file_, start),
            AllocSetContextCreate(work_memory_, "tde_heap sort's keys", ALLOCSET_SMALL_SIZES),
            {},
            {}};
        kept += advance(*sources[kept]) ? 1 : 0;
    }
    MemoryContextSwitchTo(previous);
    waiting_runs_ = list_delete_first_n(waiting_runs_, static_cast<int>(count));
    sources_ = {sources, kept};
    has_item_in_use_ = false;
    std::ranges::make_heap(sources_, std::bind_front(&SealedSort::comes_later, this));
}

ConstBytes SealedSort::next_merged()
{
    CHECK_FOR_INTERRUPTS();
    const auto order = std::bind_front(&SealedSort::comes_later, this);
    if (has_item_in_use_ && advance(*sources_.back()))
        std::ranges::push_heap(sources_, order);
    else if (has_item_in_use_)
        sources_ = sources_.first(sources_.size() - 1);
    has_item_in_use_ = !sources_.empty();
    if (sources_.empty())
        return {};
    std::ranges::pop_heap(sources_, order);
    return sources_.back()->item;
}

ConstBytes SealedSort::next()
{
    const ConstBytes item = file_ != nullptr ? next_merged() : take(run_);
    if (!item.empty())
        return item;
    if (file_ != nullptr)
        file_->close();
    else
        tuplesort_end(run_);
    MemoryContextDelete(memory_);
    return {};
}

} // namespace tde::indexes
