#include "tdeoutput/indexes/build.hpp"

#include "tdeoutput/indexes/label.hpp"
#include "tdeoutput/indexes/loader.hpp"
#include "tdeoutput/indexes/routine.hpp"
#include "tdeoutput/indexes/sealed_sort.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "commands/progress.h"
}

namespace tde::indexes {
namespace {

// Longer lists of equal entries would leave later splits no good place.
constexpr std::size_t max_list_size = BLCKSZ / 10 - sizeof(ItemIdData);

IndexTuple as_entry(ConstBytes item)
{
    return reinterpret_cast<IndexTuple>(const_cast<std::uint8_t*>(item.data()));
}

// The lowest bit of an entry's offset says that its row is dead, and so may have a duplicate.
class EntrySort final : public SealedSort {
public:
    EntrySort(Relation table, Relation index) : SealedSort(index), table_(table), index_(index) {}

    void put(ItemPointerData position, Datum* values, bool* nulls, bool is_alive)
    {
        position.ip_posid = position.ip_posid * 2 + (is_alive ? 0 : 1);
        tuplesort_putindextuplevalues(current_run(), index_, &position, values, nulls);
        ++count_;
    }
    static bool is_alive(IndexTuple entry) { return entry->t_tid.ip_posid % 2 == 0; }
    static ItemPointerData position_of(IndexTuple entry)
    {
        return {entry->t_tid.ip_blkid, static_cast<OffsetNumber>(entry->t_tid.ip_posid / 2)};
    }

    [[nodiscard]] int64 count() const { return count_; }

    void find_keys(ConstBytes item, pg::EntryValues& keys) override
    {
        index_deform_tuple(as_entry(item), RelationGetDescr(index_), keys.values.data(),
                           keys.nulls.data());
    }

private:
    Tuplesortstate* begin_run(int limit_kb) override
    {
        return tuplesort_begin_index_btree(table_, index_, false, false, limit_kb, nullptr,
                                           TUPLESORT_NONE);
    }

    // Sorted entries lie all over the memory, where they stay until the run ends.
    ConstBytes take(Tuplesortstate* run) override
    {
        while (fetched_ - taken_ < ahead_.size()) {
            const IndexTupleData* next = tuplesort_getindextuple(run, true);
            if (next == nullptr)
                break;
            __builtin_prefetch(next);
            ahead_[fetched_++ % ahead_.size()] = next;
        }
        if (taken_ == fetched_)
            return {};
        const IndexTupleData* entry = ahead_[taken_++ % ahead_.size()];
        return bytes_at(entry, IndexTupleSize(entry));
    }

    Relation table_;
    Relation index_;
    int64 count_ = 0;
    std::array<const IndexTupleData*, 8> ahead_{};
    std::size_t fetched_ = 0;
    std::size_t taken_ = 0;
};

// A copy of an entry that the sort has returned.
class KeptEntry {
public:
    void keep(ConstBytes item)
    {
        size_ = item.size();
        memcpy(space_.data(), item.data(), size_);
    }
    [[nodiscard]] ConstBytes bytes() const { return {space_.data(), size_}; }

private:
    alignas(MAXIMUM_ALIGNOF) std::array<std::uint8_t, INDEX_SIZE_MASK> space_;
    std::size_t size_ = 0;
};

class UniquenessCheck {
public:
    UniquenessCheck(Relation table, Relation index, const IndexInfo& info, EntrySort& sort)
        : table_(table), index_(index), info_(&info), sort_(&sort)
    {
    }

    void check(ConstBytes item, pg::EntryValues& keys)
    {
        const std::span nulls(keys.nulls.data(), info_->ii_NumIndexKeyAttrs);
        if (!info_->ii_Unique || !EntrySort::is_alive(as_entry(item)) ||
            (!info_->ii_NullsNotDistinct && std::ranges::count(nulls, true) > 0))
            return;
        if (!last_.bytes().empty() && sort_->compare(last_keys_, keys) == 0)
            refuse(last_keys_);
        last_.keep(item);
        sort_->find_keys(last_.bytes(), last_keys_);
    }

private:
    // In the server's words, which programs look for.
    void refuse(pg::EntryValues& keys) const
    {
        const char* name = RelationGetRelationName(index_);
        const char* key = BuildIndexValueDescription(index_, keys.values.data(), keys.nulls.data());
        ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                errmsg("could not create unique index \"%s\"", name),
                key != nullptr ? errdetail("Key %s is duplicated.", key)
                               : errdetail("Duplicate keys exist."),
                errtableconstraint(table_, name));
    }

    Relation table_;
    Relation index_;
    const IndexInfo* info_;
    EntrySort* sort_;
    KeptEntry last_;
    pg::EntryValues last_keys_;
};

// Seals entries, and merges those of the same bytes into one with a list of positions.
class EntryWriter {
public:
    EntryWriter(SealedIndex& sealed, Relation table, Loader& loader, bool merges)
        : sealed_(&sealed), table_(table), loader_(&loader), merges_(merges)
    {
    }

    void add(ConstBytes item, const pg::EntryValues& entry)
    {
        const ItemPointerData position = EntrySort::position_of(as_entry(item));
        constexpr std::size_t start = sizeof(ItemPointerData);
        if (!merges_ || pending_ == nullptr ||
            text_of(item).substr(start) != text_of(plain_.bytes()).substr(start)) {
            flush();
            pending_ =
                sealed_->seal_entry(entry.values.data(), entry.nulls.data(), position, table_);
            if (merges_)
                plain_.keep(item);
        } else if (MAXALIGN(IndexTupleSize(pending_) + (count_ + 1) * start) > max_list_size) {
            write_pending();
        }
        positions_[count_++] = position;
    }

    void flush()
    {
        if (pending_ == nullptr)
            return;
        write_pending();
        pfree(std::exchange(pending_, nullptr));
    }

private:
    void write_pending()
    {
        pending_->t_tid = positions_[0];
        IndexTuple list =
            count_ > 1 ? _bt_form_posting(pending_, positions_.data(), count_) : nullptr;
        loader_->add(list != nullptr ? list : pending_);
        if (list != nullptr)
            pfree(list);
        count_ = 0;
    }

    SealedIndex* sealed_;
    Relation table_;
    Loader* loader_;
    bool merges_;
    KeptEntry plain_;
    IndexTuple pending_ = nullptr;
    std::array<ItemPointerData, max_list_size / sizeof(ItemPointerData)> positions_;
    int count_ = 0;
};

void sort_row(Relation /*index*/, ItemPointer position, Datum* values, bool* nulls, bool is_alive,
              void* sort)
{
    static_cast<EntrySort*>(sort)->put(*position, values, nulls, is_alive);
}

// A server with assertions demands of such an index that equal values have equal bytes, which they
// do not during a re-keying. Any other only uses that to choose where to split a page.
bool allows_deduplication([[maybe_unused]] Relation index)
{
#ifdef USE_ASSERT_CHECKING
    return false;
#else
    return _bt_allequalimage(index, false);
#endif
}

void report_phase(int64 phase)
{
    pgstat_progress_update_param(PROGRESS_CREATEIDX_SUBPHASE, phase);
}

void write_metapage(const NewPage& page, Loader::Root root, bool may_deduplicate)
{
    PGAlignedBlock image;
    _bt_initmetapage(image.data, root.block, root.level, may_deduplicate);
    page.write(image);
}

void write_tree(Relation table, Relation index, const IndexInfo& info, EntrySort& sort)
{
    const NewPage metapage(index, MAIN_FORKNUM);
    write_first_label(index, MAIN_FORKNUM);
    SealedIndex& sealed = adopt_new_index(index);
    if (sort.count() > 0) // pg_upgrade makes its empty tables without keys
        sealed.keys().prepare_to_write(keys::current_key(table));

    const bool may_deduplicate = allows_deduplication(index);
    Loader loader(sealed.shadow(), may_deduplicate);
    UniquenessCheck uniqueness(table, index, info, sort);
    EntryWriter writer(sealed, table, loader,
                       may_deduplicate && !info.ii_Unique && BTGetDeduplicateItems(index));
    int64 done = 0;
    for (ConstBytes item; !(item = sort.next()).empty();) {
        CHECK_FOR_INTERRUPTS();
        pg::EntryValues entry;
        sort.find_keys(item, entry);
        uniqueness.check(item, entry);
        writer.add(item, entry);
        pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, ++done);
    }
    writer.flush();
    write_metapage(metapage, loader.finish(), may_deduplicate);
}

} // namespace

IndexBuildResult* build_sealed(Relation table, Relation index, IndexInfo* info)
{
    if (RelationGetNumberOfBlocks(index) != 0)
        elog(ERROR, "index \"%s\" is not empty before its build", RelationGetRelationName(index));
    auto* result = pg::allocate<IndexBuildResult>();
    // The keys are in that memory, and one transaction may build many indexes.
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "tde_heap index build", ALLOCSET_DEFAULT_SIZES);
    MemoryContext previous = MemoryContextSwitchTo(memory);
    EntrySort sort(table, index);
    MemoryContextSwitchTo(previous);

    report_phase(PROGRESS_BTREE_PHASE_INDEXBUILD_TABLESCAN);
    result->heap_tuples =
        table_index_build_scan(table, index, info, true, true, sort_row, &sort, nullptr);
    result->index_tuples = static_cast<double>(sort.count());
    pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_TOTAL, sort.count());
    pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_TOTAL, 0);
    pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_DONE, 0);

    MemoryContextSwitchTo(memory);
    report_phase(PROGRESS_BTREE_PHASE_PERFORMSORT_1);
    sort.end_input();
    report_phase(PROGRESS_BTREE_PHASE_LEAF_LOAD);
    write_tree(table, index, *info, sort);
    MemoryContextSwitchTo(previous);
    MemoryContextDelete(memory);
    return result;
}

void build_sealed_init_fork(Relation index)
{
    write_metapage(NewPage(index, INIT_FORKNUM), {P_NONE, 0}, allows_deduplication(index));
    write_first_label(index, INIT_FORKNUM);
}

bool is_sealing_callback(IndexBuildCallback callback)
{
    return callback == sort_row;
}

} // namespace tde::indexes
