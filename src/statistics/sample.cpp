#include "tdeoutput/statistics/sample.hpp"

#include "tdeoutput/heap/common.hpp"
#include "tdeoutput/heap/sampling.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/pg/memory.hpp"

#include <cmath>

extern "C" {
#include "access/tupconvert.h"
#include "common/pg_prng.h"
#include "foreign/fdwapi.h"
#include "storage/procarray.h"
}

namespace tde::statistics {
namespace {

// Picks blocks at random, and keeps a reservoir of their rows. Only the rows that enter it are
// decrypted. It has the signature of a foreign table's sampler.
int sample_stored_rows(Relation table, int /*log_level*/, HeapTuple* rows, int size,
                       double* total_rows, double* total_dead_rows)
{
    const bool is_encrypted = keys::is_tde_heap_table(*table->rd_rel);
    const TableAmRoutine& method = is_encrypted ? heap::plain_heap() : *table->rd_tableam;
    const BlockNumber blocks = RelationGetNumberOfBlocks(table);
    const TransactionId oldest_xmin = GetOldestNonRemovableTransactionId(table);
    BlockSamplerData sampler;
    BlockSampler_Init(&sampler, blocks, size, pg_prng_uint32(&pg_global_prng_state));

    TableScanDesc scan = method.scan_begin(table, nullptr, 0, nullptr, nullptr, SO_TYPE_ANALYZE);
    TupleTableSlot* slot = table_slot_create(table, nullptr);
    const auto capacity = static_cast<uint64>(size);
    uint64 seen = 0;
    double live = 0;
    double dead = 0;
    pg::for_each_sampled_block(scan, sampler, GetAccessStrategy(BAS_VACUUM), [&] {
        for (; method.scan_analyze_next_tuple(scan, oldest_xmin, &live, &dead, slot); ++seen) {
            const uint64 place =
                seen < capacity ? seen : pg_prng_uint64_range(&pg_global_prng_state, 0, seen);
            if (place >= capacity)
                continue;
            if (is_encrypted)
                heap::open_sampled_row(scan, slot);
            if (seen >= capacity)
                heap_freetuple(rows[place]);
            rows[place] = ExecCopySlotHeapTuple(slot);
        }
        pg::analyze_delay_point();
    });
    ExecDropSingleTupleTableSlot(slot);
    table_endscan(scan);

    if (seen > capacity)
        std::sort(rows, rows + size, [](HeapTuple a, HeapTuple b) {
            return ItemPointerCompare(&a->t_self, &b->t_self) < 0;
        });
    *total_rows = sampler.m > 0 ? std::round(live / sampler.m * blocks) : 0;
    *total_dead_rows = sampler.m > 0 ? std::round(dead / sampler.m * blocks) : 0;
    return static_cast<int>(std::min(seen, capacity));
}

struct Source {
    Relation table;
    AcquireSampleRowsFunc sample;
    BlockNumber blocks; // 0 if it has no rows for us
};

Source open_source(Oid member)
{
    Source source{table_open(member, NoLock), sample_stored_rows, 0};
    if (RELATION_IS_OTHER_TEMP(source.table))
        return source;
    if (pg::has_own_rows(*source.table->rd_rel)) {
        source.blocks = RelationGetNumberOfBlocks(source.table);
    } else if (source.table->rd_rel->relkind == RELKIND_FOREIGN_TABLE) {
        const auto prepare = GetFdwRoutineForRelation(source.table, false)->AnalyzeForeignTable;
        if (prepare == nullptr || !prepare(source.table, &source.sample, &source.blocks))
            source.blocks = 0;
    }
    return source;
}

void convert_rows(std::span<HeapTuple> rows, Relation from, Relation to)
{
    TupleConversionMap* map =
        from != to ? convert_tuples_by_name(RelationGetDescr(from), RelationGetDescr(to)) : nullptr;
    if (map == nullptr)
        return;
    for (HeapTuple& row : rows)
        heap_freetuple(std::exchange(row, execute_attr_map_tuple(row, map)));
}

// Of a column that was added with a default, only the row's own table knows what old rows hold.
void fill_in_added_columns(std::span<HeapTuple> rows, Relation table)
{
    TupleDesc columns = RelationGetDescr(table);
    for (HeapTuple& row : rows)
        if (HeapTupleHeaderGetNatts(row->t_data) < columns->natts)
            heap_freetuple(std::exchange(row, heap_expand_tuple(row, columns)));
}

} // namespace

Sample draw_sample(Relation table, const List* members, int size)
{
    const std::span sources(pg::allocate<Source>(list_length(members)), list_length(members));
    double all_blocks = 0;
    for (int i = 0; Source & source : sources) {
        source = open_source(list_nth_oid(members, i++));
        all_blocks += source.blocks;
    }

    auto* rows = pg::allocate<HeapTuple>(size);
    int count = 0;
    double total_rows = 0;
    for (const auto& [member, sample, blocks] : sources) {
        const double share = blocks > 0 ? std::rint(size * (blocks / all_blocks)) : 0;
        if (const int wanted = std::min(static_cast<int>(share), size - count); wanted > 0) {
            double live = 0;
            double dead = 0;
            const int drawn = sample(member, DEBUG2, rows + count, wanted, &live, &dead);
            const std::span part(rows + count, drawn);
            if (member != table)
                fill_in_added_columns(part, member);
            convert_rows(part, member, table);
            count += drawn;
            total_rows += live;
        }
        table_close(member, NoLock);
    }
    return {std::span(rows, count), total_rows};
}

} // namespace tde::statistics
