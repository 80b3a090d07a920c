// Writes and reads the sealed chunks of one TOAST value.

#include "tdeoutput/heap/toast.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/memory.hpp"
#include "tdeoutput/pg/pages.hpp"
#include "tdeoutput/sealed/old_value_log.hpp"

extern "C" {
#include "access/toast_internals.h"
}

namespace tde::heap {
namespace {

using sealed::chunk_content_size;

constexpr AttrNumber value_column = 1;
constexpr AttrNumber number_column = 2;
constexpr AttrNumber content_column = 3;

struct ToastIndexes {
    ToastIndexes(Relation toast, LOCKMODE lock)
        : valid_at(toast_open_indexes(toast, lock, &all, &count))
    {
    }
    [[nodiscard]] Relation valid() const { return all[valid_at]; }
    void close(LOCKMODE lock) const { toast_close_indexes(all, count, lock); }

    Relation* all = nullptr; // more than one during REINDEX CONCURRENTLY
    int count = 0;
    int valid_at;
};

const char* name_of_owner(Relation toast)
{
    const char* name = pg::qualified_name(toast);
    pg::any_relation({{Anum_pg_class_reltoastrelid, RelationGetRelid(toast)}},
                     [&](const FormData_pg_class& owner) {
                         name = psprintf("%s.%s", get_namespace_name(owner.relnamespace),
                                         NameStr(owner.relname));
                         return true;
                     });
    return name;
}

// A re-keying overwrites chunks in place, and may retire the key of our copy before we have read
// it.
template <typename Use>
bool use_copy(ConstBytes stored, Buffer buffer, const Use& use)
{
    std::array<std::uint8_t, TOAST_MAX_CHUNK_SIZE> copy;
    for (bool is_first = true;; is_first = false) {
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        const bool is_new = is_first || memcmp(copy.data(), stored.data(), stored.size()) != 0;
        memcpy(copy.data(), stored.data(), stored.size());
        LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
        if (!is_new)
            return false;
        if (use(ConstBytes(copy).first(stored.size())))
            return true;
    }
}

// Calls `use(number, sealed, failure)` for chunks `first` to `last` of a value of `size` bytes.
template <typename Use>
void for_each_chunk(Relation toast, Oid value_id, std::size_t size, int32 first, int32 last,
                    const Use& use)
{
    std::array<ScanKeyData, 3> keys;
    ScanKeyInit(keys.data(), value_column, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(value_id));
    ScanKeyInit(&keys[1], number_column, BTGreaterEqualStrategyNumber, F_INT4GE,
                Int32GetDatum(first));
    ScanKeyInit(&keys[2], number_column, BTLessEqualStrategyNumber, F_INT4LE, Int32GetDatum(last));
    const ToastIndexes indexes(toast, AccessShareLock);
    SnapshotData snapshot_space;
    SysScanDesc scan = systable_beginscan_ordered(
        toast, indexes.valid(), pg::toast_snapshot(snapshot_space), keys.size(), keys.data());

    for (int32 number = first; number <= last; ++number) {
        Failure failure;
        HeapTuple tuple = systable_getnext_ordered(scan, ForwardScanDirection);
        const std::size_t expected =
            Envelope::overhead + std::min(chunk_content_size, size - number * chunk_content_size);
        bool is_null = false;
        const auto column = [&](AttrNumber which) {
            return heap_getattr(tuple, which, RelationGetDescr(toast), &is_null);
        };
        if (tuple == nullptr || DatumGetInt32(column(number_column)) != number) {
            failure.set(Cause::row_damaged, "The chunk is missing.");
        } else if (const varlena* content = pg::as_varlena(column(content_column));
                   is_null || VARATT_IS_EXTENDED(content) ||
                   VARSIZE(content) != VARHDRSZ + expected) {
            failure.set(Cause::row_damaged, "The chunk has the wrong size.");
        } else if (use_copy(bytes_at(VARDATA(content), expected), pg::buffer_of(scan),
                            [&](ConstBytes sealed) { return use(number, sealed, failure); })) {
            continue;
        }
        pg::raise(failure, psprintf("could not read chunk %d of TOAST value %u of table \"%s\"",
                                    number, value_id, name_of_owner(toast)));
    }
    systable_endscan_ordered(scan);
    indexes.close(AccessShareLock);
}

int32 chunk_holding(std::size_t offset)
{
    return static_cast<int32>(offset / chunk_content_size);
}

void fetch_slice(Relation toast, Oid value_id, int32 size, int32 offset, int32 length,
                 varlena* result)
{
    const auto start = static_cast<std::size_t>(offset);
    const std::size_t end = start + length;
    const auto open_chunk = [&](int32 number, ConstBytes sealed, Failure& failure) {
        std::array<std::uint8_t, chunk_content_size> plain;
        if (!sealed::open(keys::KeyCache::of_backend(), Envelope::chunk_context(value_id, number),
                          sealed, plain.data(), failure))
            return false;
        const std::size_t chunk_start = number * chunk_content_size;
        const std::size_t from = std::max(start, chunk_start);
        const std::size_t to = std::min(end, chunk_start + sealed.size() - Envelope::overhead);
        memcpy(VARDATA(result) + (from - start), &plain[from - chunk_start], to - from);
        return true;
    };
    if (length > 0)
        for_each_chunk(toast, value_id, size, chunk_holding(start), chunk_holding(end - 1),
                       open_chunk);
}

bool value_exists(Oid toast_oid, Oid value_id)
{
    ScanKeyData key;
    ScanKeyInit(&key, value_column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value_id));
    Relation toast = table_open(toast_oid, AccessShareLock);
    const ToastIndexes indexes(toast, AccessShareLock);
    SysScanDesc scan =
        systable_beginscan(toast, RelationGetRelid(indexes.valid()), true, SnapshotAny, 1, &key);
    const bool exists = systable_getnext(scan) != nullptr;
    systable_endscan(scan);
    indexes.close(AccessShareLock);
    table_close(toast, AccessShareLock);
    return exists;
}

void insert_chunks(Relation table, Relation toast, const ToastIndexes& indexes, KeyId key,
                   Oid value_id, ConstBytes stored, int options)
{
    auto* sealed = static_cast<varlena*>(palloc(VARHDRSZ + TOAST_MAX_CHUNK_SIZE));
    for (int32 number = 0; !stored.empty(); ++number) {
        CHECK_FOR_INTERRUPTS();
        const ConstBytes content = stored.first(std::min(stored.size(), chunk_content_size));
        stored = stored.subspan(content.size());
        SET_VARSIZE(sealed, VARHDRSZ + content.size() + Envelope::overhead);
        sealed::seal(table, key, Envelope::chunk_context(value_id, number), content,
                     reinterpret_cast<std::uint8_t*>(VARDATA(sealed)));

        std::array values{ObjectIdGetDatum(value_id), Int32GetDatum(number),
                          PointerGetDatum(sealed)};
        std::array<bool, values.size()> nulls{};
        HeapTuple tuple = heap_form_tuple(RelationGetDescr(toast), values.data(), nulls.data());
        heap_insert(toast, tuple, GetCurrentCommandId(true), options, nullptr);
        for (Relation index : std::span(indexes.all, indexes.count))
            if (index->rd_index->indisready)
                index_insert(index, values.data(), nulls.data(), &tuple->t_self, toast,
                             index->rd_index->indisunique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
                             false, nullptr);
        heap_freetuple(tuple);
    }
}

} // namespace

Datum store_value(Relation table, const varlena* value, const varlena* old_pointer, int options)
{
    const KeyId key = keys::current_key(table);
    Relation toast = table_open(table->rd_rel->reltoastrelid, RowExclusiveLock);
    const ToastIndexes indexes(toast, RowExclusiveLock);
    const ConstBytes stored = bytes_at(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));

    varatt_external pointer{};
    pointer.va_rawsize = static_cast<int32>(VARHDRSZ + stored.size());
    pointer.va_extinfo = stored.size();
    if (VARATT_IS_COMPRESSED(value)) {
        pointer.va_rawsize = static_cast<int32>(VARHDRSZ + VARDATA_COMPRESSED_GET_EXTSIZE(value));
        pointer.va_extinfo |= VARDATA_COMPRESSED_GET_COMPRESS_METHOD(value) << VARLENA_EXTSIZE_BITS;
    }

    // VACUUM FULL and CLUSTER end by giving the new file to the old TOAST table. Values keep their
    // ids there, and versions of a row that shared a value go on sharing it.
    const Oid heir = table->rd_toastoid;
    pointer.va_toastrelid = OidIsValid(heir) ? heir : RelationGetRelid(toast);
    const std::optional<varatt_external> old =
        old_pointer != nullptr ? pg::as_pointer(old_pointer) : std::nullopt;
    bool is_stored = false;
    if (OidIsValid(heir) && old && old->va_toastrelid == heir) {
        pointer.va_valueid = old->va_valueid;
        is_stored = value_exists(RelationGetRelid(toast), pointer.va_valueid);
    } else {
        do
            pointer.va_valueid =
                GetNewOidWithIndex(toast, RelationGetRelid(indexes.valid()), value_column);
        while (OidIsValid(heir) && value_exists(heir, pointer.va_valueid));
    }
    if (!is_stored)
        insert_chunks(table, toast, indexes, key, pointer.va_valueid, stored, options);

    // The locks stay until commit, so that a concurrent reindex waits for these chunks.
    indexes.close(NoLock);
    table_close(toast, NoLock);

    auto* result = pg::allocate<std::uint8_t>(TOAST_POINTER_SIZE);
    SET_VARTAG_EXTERNAL(result, VARTAG_ONDISK);
    store(result + VARHDRSZ_EXTERNAL, pointer);
    return PointerGetDatum(result);
}

void log_value(const varatt_external& pointer)
{
    GetCurrentTransactionId(); // a key that we copy is kept for the ids that exist when it retires
    const std::size_t size = VARATT_EXTERNAL_GET_EXTSIZE(pointer);
    Relation toast = table_open(pointer.va_toastrelid, AccessShareLock);
    for_each_chunk(toast, pointer.va_valueid, size, 0, chunk_holding(size - 1),
                   [&](int32 number, ConstBytes sealed, Failure&) {
                       sealed::log_old_chunk(pointer.va_valueid, number, sealed);
                       return true;
                   });
    table_close(toast, AccessShareLock);
}

std::optional<SealedChunk> chunk_in(Relation toast, HeapTuple tuple)
{
    std::array<Datum, content_column> values{};
    std::array<bool, content_column> nulls{};
    heap_deform_tuple(tuple, RelationGetDescr(toast), values.data(), nulls.data());
    varlena* content = pg::as_varlena(values[content_column - 1]);
    const char* end = reinterpret_cast<const char*>(tuple->t_data) + tuple->t_len;
    if (HeapTupleHasNulls(tuple) || content == nullptr || VARATT_IS_EXTENDED(content) ||
        reinterpret_cast<const char*>(content) + VARSIZE(content) != end)
        return std::nullopt;
    return SealedChunk{Envelope::chunk_context(DatumGetObjectId(values[value_column - 1]),
                                               DatumGetInt32(values[number_column - 1])),
                       bytes_at(VARDATA(content), VARSIZE(content) - VARHDRSZ)};
}

void add_toast_reading(TableAmRoutine& routine)
{
    routine.relation_fetch_toast_slice = fetch_slice;
}

} // namespace tde::heap
