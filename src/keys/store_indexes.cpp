#include "tdeoutput/keys/store_indexes.hpp"

#include "tdeoutput/keys/store_rows.hpp"
#include "tdeoutput/pg/pages.hpp"

extern "C" {
#include "catalog/index.h"
#include "catalog/pg_opfamily.h"
}

namespace tde::keys {
namespace {

// The offsets of the indexed fields in a key record, as the extension's script has them.
enum class Field : std::uint8_t { owner = 3, id = 12 };

constexpr int field_size = 8;
static_assert(sizeof(KeyId) == field_size && sizeof(Storage) == field_size);

bool is_constant(const void* node, int value)
{
    const auto* constant = static_cast<const Const*>(node);
    return IsA(node, Const) && !constant->constisnull &&
           DatumGetInt32(constant->constvalue) == value;
}

// By its definition, since REINDEX CONCURRENTLY makes a twin under another name. We evaluate no
// expression, which would run the code of the store's owner as whoever makes a table.
bool is_index_on(Relation index, Field field)
{
    if (index->rd_index->indnatts != 1 || index->rd_opfamily[0] != BYTEA_BTREE_FAM_OID ||
        RelationGetIndexPredicate(index) != NIL)
        return false;
    const List* expressions = RelationGetIndexExpressions(index);
    if (expressions == NIL || !IsA(linitial(expressions), FuncExpr))
        return false;
    const auto* call = static_cast<const FuncExpr*>(linitial(expressions));
    return call->funcid == F_SUBSTR_BYTEA_INT4_INT4 && IsA(linitial(call->args), Var) &&
           is_constant(lsecond(call->args), static_cast<int>(field) + 1) &&
           is_constant(lthird(call->args), field_size);
}

Datum as_bytea(const void* field)
{
    return PointerGetDatum(cstring_to_text_with_len(static_cast<const char*>(field), field_size));
}

// A look-up may come from a scan, whose memory lasts.
class Scratch {
public:
    Scratch()
        : caller_(MemoryContextSwitchTo(
              AllocSetContextCreate(CurrentMemoryContext, "tde_heap keys", ALLOCSET_DEFAULT_SIZES)))
    {
    }

    [[nodiscard]] MemoryContext caller() const { return caller_; }
    void leave() const { MemoryContextDelete(MemoryContextSwitchTo(caller_)); }

private:
    MemoryContext caller_;
};

Relation try_open_index(Relation store, Field field)
{
    if (IgnoreSystemIndexes)
        return nullptr;
    const List* indexes = RelationGetIndexList(store);
    for (int i = 0; i < list_length(indexes); ++i) {
        if (!ConditionalLockRelationOid(list_nth_oid(indexes, i), AccessShareLock))
            continue;
        Relation index = index_open(list_nth_oid(indexes, i), NoLock);
        if (index->rd_index->indisvalid && is_index_on(index, field))
            return index;
        index_close(index, AccessShareLock);
    }
    return nullptr;
}

std::optional<std::span<StoredKey>> read_through(Relation index, Relation store, Field field,
                                                 const void* value, MemoryContext memory)
{
    ScanKeyData condition; // column 0 stands for the expression
    ScanKeyInit(&condition, 0, BTEqualStrategyNumber, F_BYTEAEQ, as_bytea(value));
    SysScanDesc scan = systable_beginscan_ordered(store, index, SnapshotSelf, 1, &condition);
    auto* keys = static_cast<StoredKey*>(MemoryContextAlloc(memory, sizeof(StoredKey)));
    std::size_t count = 0;
    bool is_sound = true;
    while (HeapTuple tuple = systable_getnext_ordered(scan, ForwardScanDirection)) {
        LockBuffer(pg::buffer_of(scan), BUFFER_LOCK_SHARE);
        const std::optional<KeyRecord> record = KeyRecord::parse(payload_of(tuple));
        LockBuffer(pg::buffer_of(scan), BUFFER_LOCK_UNLOCK);
        is_sound =
            record && memcmp(&record->bytes()[static_cast<int>(field)], value, field_size) == 0;
        if (!is_sound)
            break;
        keys = static_cast<StoredKey*>(repalloc(keys, (count + 1) * sizeof(StoredKey)));
        keys[count++] = {*record, tuple->t_self};
    }
    systable_endscan_ordered(scan);
    return is_sound ? std::optional(std::span(keys, count)) : std::nullopt;
}

std::optional<std::span<StoredKey>> look_up_by(Relation store, Field field, const void* value)
{
    const Scratch scratch;
    std::optional<std::span<StoredKey>> keys;
    if (Relation index = try_open_index(store, field)) {
        keys = read_through(index, store, field, value, scratch.caller());
        index_close(index, AccessShareLock);
    }
    scratch.leave();
    return keys;
}

} // namespace

void add_to_indexes(Relation store, const KeyRecord& record, ItemPointerData position)
{
    const auto value_of = [&](Field field) { return &record.bytes()[static_cast<int>(field)]; };
    Assert(load<KeyId>(value_of(Field::id)) == record.id());
    Assert(load<Storage>(value_of(Field::owner)) == record.storage());
    const Scratch scratch;
    const List* indexes = RelationGetIndexList(store);
    for (int i = 0; i < list_length(indexes); ++i) {
        Relation index = index_open(list_nth_oid(indexes, i), RowExclusiveLock);
        for (const Field field : {Field::id, Field::owner}) {
            if (!index->rd_index->indisready || !is_index_on(index, field))
                continue;
            Datum value = as_bytea(value_of(field));
            bool is_null = false;
            index_insert(index, &value, &is_null, &position, store, UNIQUE_CHECK_NO, false,
                         BuildIndexInfo(index));
        }
        index_close(index, RowExclusiveLock);
    }
    scratch.leave();
}

std::optional<std::span<StoredKey>> look_up(Relation store, KeyId id)
{
    return look_up_by(store, Field::id, &id);
}

std::optional<std::span<StoredKey>> look_up(Relation store, Storage owner)
{
    return look_up_by(store, Field::owner, &owner);
}

} // namespace tde::keys
