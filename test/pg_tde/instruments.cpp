// SQL functions that let tests forge key records, look for keys in memory, and write to a table as
// extensions do that know only heap.
#include "table.hpp"

namespace stand_in {
namespace {

std::span<const char> bytea_argument(FunctionCallInfo fcinfo, int position)
{
    const bytea* value = PG_GETARG_BYTEA_PP(position);
    return {VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
}

// Compares through a volatile pointer, byte by byte, so the search makes no copy of the secret.
__attribute__((no_sanitize("address"))) int
count_copies(const volatile char* begin, const volatile char* end, std::span<const char> complement)
{
    int copies = 0;
    for (const volatile char* at = begin; at + complement.size() <= end; ++at) {
        std::size_t matched = 0;
        while (matched < complement.size() && (at[matched] ^ complement[matched]) == ~0)
            ++matched;
        copies += matched == complement.size() ? 1 : 0;
    }
    return copies;
}

HeapTuple row_argument(FunctionCallInfo fcinfo, int position, Relation table)
{
    HeapTupleData given{};
    given.t_data = PG_GETARG_HEAPTUPLEHEADER(position);
    given.t_len = HeapTupleHeaderGetDatumLength(given.t_data);
    std::array<Datum, MaxHeapAttributeNumber> values{};
    std::array<bool, MaxHeapAttributeNumber> nulls{};
    heap_deform_tuple(&given, RelationGetDescr(table), values.data(), nulls.data());
    return heap_form_tuple(RelationGetDescr(table), values.data(), nulls.data());
}

} // namespace

extern "C" {

// (routine text, relation regclass, place tid, new_row record). It maintains no index.
SQL_FUNCTION(stand_in_write_directly);
Datum stand_in_write_directly(PG_FUNCTION_ARGS)
{
    const char* routine = text_to_cstring(PG_GETARG_TEXT_PP(0));
    Relation table = table_open(PG_GETARG_OID(1), RowExclusiveLock);
    auto* place = reinterpret_cast<ItemPointer>(PG_GETARG_POINTER(2));
    if (strcmp(routine, "insert") == 0) {
        simple_heap_insert(table, row_argument(fcinfo, 3, table));
    } else if (strcmp(routine, "multi_insert") == 0) {
        TupleTableSlot* slot = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple);
        ExecStoreHeapTuple(row_argument(fcinfo, 3, table), slot, false);
        heap_multi_insert(table, &slot, 1, GetCurrentCommandId(true), 0, nullptr);
        ExecDropSingleTupleTableSlot(slot);
    } else if (strcmp(routine, "update") == 0) {
        TupleTableSlot* slot = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple);
        ExecStoreHeapTuple(row_argument(fcinfo, 3, table), slot, false);
        TM_FailureData failure;
        LockTupleMode lock{};
        UpdateIndexes indexes{};
        GetHeapamTableAmRoutine()->tuple_update(table, place, slot, GetCurrentCommandId(true),
                                                nullptr, nullptr, true, &failure, &lock, &indexes);
        ExecDropSingleTupleTableSlot(slot);
    } else if (strcmp(routine, "delete") == 0) {
        simple_heap_delete(table, place);
    } else if (strcmp(routine, "count_refresh") == 0) { // as after swapping in a new file
        pgstat_count_truncate(table);
        pgstat_count_heap_insert(table, 1000);
    } else if (strcmp(routine, "uncounted_insert") == 0) { // commits, as under release 1.0
        pgstat_unlink_relation(table);
        table->pgstat_enabled = false;
        simple_heap_insert(table, row_argument(fcinfo, 3, table));
    } else {
        elog(ERROR, "there is no routine \"%s\"", routine);
    }
    table_close(table, RowExclusiveLock);
    PG_RETURN_VOID();
}

SQL_FUNCTION(stand_in_log_record);
Datum stand_in_log_record(PG_FUNCTION_ARGS)
{
    log_record(static_cast<uint8>(PG_GETARG_INT32(0)), bytea_argument(fcinfo, 1));
    PG_RETURN_VOID();
}

SQL_FUNCTION(stand_in_relation_key);
Datum stand_in_relation_key(PG_FUNCTION_ARGS)
{
    Relation relation = table_open(PG_GETARG_OID(0), AccessShareLock);
    const Key key = relation_key(relation);
    table_close(relation, AccessShareLock);
    PG_RETURN_POINTER(cstring_to_text_with_len(bytes_of(key).data(), sizeof key));
}

SQL_FUNCTION(memory_probe_out);
Datum memory_probe_out(PG_FUNCTION_ARGS)
{
    // A sanitizer's shadow memory is far larger than anything else, and holds no data.
    constexpr std::ptrdiff_t largest_mapping = std::ptrdiff_t{128} << 20;
    const auto complement = bytea_argument(fcinfo, 0);
    FILE* maps = AllocateFile("/proc/self/maps", "r");
    if (maps == nullptr)
        elog(ERROR, "could not list this process's memory: %m");

    int copies = 0;
    void* from = nullptr;
    void* to = nullptr;
    std::array<char, sizeof "rwxp"> access{};
    while (fscanf(maps, "%p-%p %4s%*[^\n]", &from, &to, access.data()) == 3) {
        const auto* begin = static_cast<const char*>(from);
        const auto* end = static_cast<const char*>(to);
        if (strcmp(access.data(), "rw-p") == 0 && end - begin < largest_mapping)
            copies += count_copies(begin, end, complement);
    }
    FreeFile(maps);
    PG_RETURN_CSTRING(psprintf("%d", copies));
}
}

} // namespace stand_in
