// Sorts in an index's order, and spills nothing in the clear. The server sorts as much as fits
// maintenance_work_mem, and we write out and merge such runs.
#pragma once

#include "tdeoutput/indexes/run_file.hpp"
#include "tdeoutput/pg/btree.hpp"

extern "C" {
#include "utils/tuplesort.h"
}

namespace tde::indexes {

// An item starts with a position in the table, which orders those of equal keys.
class SealedSort {
public:
    SealedSort(const SealedSort&) = delete;
    SealedSort& operator=(const SealedSort&) = delete;
    SealedSort(SealedSort&&) = delete;
    SealedSort& operator=(SealedSort&&) = delete;

    void end_input();
    // Aligned, and valid until the next call. Empty at the end, after which all is freed.
    ConstBytes next();

    [[nodiscard]] int compare(const pg::EntryValues& left, const pg::EntryValues& right) const;

protected:
    explicit SealedSort(Relation index);
    ~SealedSort() = default;

    // Where to put one more item.
    Tuplesortstate* current_run();

    // With a limit of memory that it will never reach.
    virtual Tuplesortstate* begin_run(int limit_kb) = 0;
    // As next().
    virtual ConstBytes take(Tuplesortstate* run) = 0;
    // They may point into the item, or be in the current memory context.
    virtual void find_keys(ConstBytes item, pg::EntryValues& keys) = 0;

private:
    struct Source;

    void spill();
    void begin_merge(std::size_t count);
    bool advance(Source& source);
    bool comes_later(const Source* left, const Source* right) const;
    ConstBytes next_merged();

    std::span<SortSupportData> orders_;
    std::size_t memory_limit_;
    MemoryContext memory_;
    MemoryContext work_memory_; // of one run, or one merge
    Tuplesortstate* run_ = nullptr;
    RunFile* file_ = nullptr;
    List* waiting_runs_ = NIL;   // where each starts
    std::span<Source*> sources_; // a heap. The last is outside it while its item is in use
    bool has_item_in_use_ = false;
};

} // namespace tde::indexes
