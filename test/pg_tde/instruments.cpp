// SQL functions that let tests forge key records and look for keys in memory.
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

} // namespace

extern "C" {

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
