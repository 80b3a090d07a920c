#include "tdeoutput/indexes/scan.hpp"

#include "tdeoutput/indexes/probes.hpp"

namespace tde::indexes {
namespace {

struct Scan {
    SealedIndex* index;
    IndexScanDesc inner;
    Probes probes;
    MemoryContext memory;
    BlockNumber last_page;
};

Scan& scan_of(IndexScanDesc outer)
{
    return *static_cast<Scan*>(outer->opaque);
}

void drop_opened_entry(IndexScanDesc outer)
{
    if (outer->xs_itup != nullptr)
        pfree(std::exchange(outer->xs_itup, nullptr));
}

void rescan(IndexScanDesc outer, ScanKey keys, int /*key_count*/, ScanKey /*order_keys*/,
            int /*order_key_count*/)
{
    Scan& scan = scan_of(outer);
    IndexScanDesc inner = scan.inner;
    scan.index->keys().load();
    scan.index->shadow();
    scan.last_page = InvalidBlockNumber;
    inner->heapRelation = outer->heapRelation;
    inner->xs_snapshot = outer->xs_snapshot;
    inner->xs_want_itup = outer->xs_want_itup;
    inner->parallel_scan = outer->parallel_scan;
    pg::share_instrumentation(outer, inner);

    MemoryContext previous = MemoryContextSwitchTo(scan.memory);
    if (keys != nullptr) {
        const std::span<ScanKeyData> translated = scan.probes.translate(keys);
        keys = translated.data();
        inner->numberOfKeys = static_cast<int>(translated.size());
    }
    btrescan(inner, keys, inner->numberOfKeys, nullptr, 0);
    // A skip scan makes keys of its own, with the catalog's operator for the shadow's type.
    pg::for_each_skip_key(inner, [&](ScanKeyData& key) {
        key.sk_func = scan.index->column(key.sk_attno - 1).operator_function(key.sk_strategy);
    });
    MemoryContextSwitchTo(previous);
}

void open_entry(Scan& scan, IndexScanDesc outer)
{
    // nbtree has copied the page's entries, and a cursor may keep them for longer than their key
    // stays in the label.
    const BTScanPosData& position = static_cast<BTScanOpaque>(scan.inner->opaque)->currPos;
    if (std::exchange(scan.last_page, position.currPage) != position.currPage &&
        position.firstItem != position.lastItem)
        scan.index->keys().load_again();

    drop_opened_entry(outer);
    MemoryContext previous = MemoryContextSwitchTo(scan.memory);
    outer->xs_itup = scan.index->open_entry(scan.inner->xs_itup);
    MemoryContextSwitchTo(previous);
    outer->xs_itup->t_tid = outer->xs_heaptid;
}

bool get_tuple(IndexScanDesc outer, ScanDirection direction)
{
    Scan& scan = scan_of(outer);
    IndexScanDesc inner = scan.inner;
    scan.index->keys().load();
    inner->xs_snapshot = outer->xs_snapshot;
    inner->kill_prior_tuple = outer->kill_prior_tuple;
    inner->ignore_killed_tuples = outer->ignore_killed_tuples;
    if (!btgettuple(inner, direction))
        return false;
    outer->xs_heaptid = inner->xs_heaptid;
    outer->xs_recheck = scan.probes.needs_recheck();
    if (inner->xs_want_itup)
        open_entry(scan, outer);
    return true;
}

int64 get_bitmap(IndexScanDesc outer, TIDBitmap* bitmap)
{
    Scan& scan = scan_of(outer);
    IndexScanDesc inner = scan.inner;
    scan.index->keys().load();
    if (!scan.probes.needs_recheck())
        return btgetbitmap(inner, bitmap);

    inner->heapRelation = outer->indexRelation; // btgettuple asserts only that there is one
    int64 count = 0;
    for (; btgettuple(inner, ForwardScanDirection); ++count)
        tbm_add_tuples(bitmap, &inner->xs_heaptid, 1, /*recheck=*/true);
    return count;
}

void end_scan(IndexScanDesc outer)
{
    Scan& scan = scan_of(outer);
    btendscan(scan.inner);
    IndexScanEnd(scan.inner);
    scan.probes.release();
    drop_opened_entry(outer);
    pfree(&scan);
}

} // namespace

IndexScanDesc begin_scan(SealedIndex& sealed, Relation index, int key_count)
{
    sealed.keys().drop_old_keys();
    IndexScanDesc outer = RelationGetIndexScan(index, key_count, 0);
    outer->xs_itupdesc = RelationGetDescr(index);
    outer->opaque = new (palloc(sizeof(Scan)))
        Scan{&sealed, btbeginscan(sealed.shadow(), key_count, 0), Probes(sealed, key_count),
             CurrentMemoryContext, InvalidBlockNumber};
    return outer;
}

void add_scanning(IndexAmRoutine& routine)
{
    routine.amrescan = rescan;
    routine.amgettuple = get_tuple;
    routine.amgetbitmap = get_bitmap;
    routine.amendscan = end_scan;
    routine.ammarkpos = [](IndexScanDesc outer) { btmarkpos(scan_of(outer).inner); };
    routine.amrestrpos = [](IndexScanDesc outer) { btrestrpos(scan_of(outer).inner); };
}

} // namespace tde::indexes
