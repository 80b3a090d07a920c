#include "tdeoutput/indexes/sealed_index.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/pg_type.h"
}

namespace tde::indexes {
namespace {

// nbtree sorts and compares the elements of an IN list with functions that it finds in the catalog.
// Those of pg_lsn order our probes by their addresses, and we lay them out in their true order.
constexpr Oid pg_lsn_family = 3253;

// Room for the values of an entry, each with a header and padding.
struct alignas(MAXIMUM_ALIGNOF) EntrySpace
    : std::array<std::uint8_t, 2 * pg::max_btree_entry_size + INDEX_MAX_KEYS * 16> {};

[[noreturn]] void raise_too_long(std::size_t size, Relation index, Relation table,
                                 ItemPointerData position)
{
    ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
            errmsg("index row size %zu exceeds btree version %u maximum %zu for index \"%s\"", size,
                   BTREE_VERSION, pg::max_btree_entry_size, RelationGetRelationName(index)),
            errdetail("It is for row (%u,%u) of table \"%s\". Encryption adds up to %zu bytes to "
                      "each of its values.",
                      ItemPointerGetBlockNumber(&position), ItemPointerGetOffsetNumber(&position),
                      RelationGetRelationName(table), ValueCipher::long_overhead + VARHDRSZ),
            errhint("Index a prefix or a hash of the value."),
            errtableconstraint(table, RelationGetRelationName(index)));
    pg_unreachable();
}

} // namespace

SealedIndex* SealedIndex::make(Relation index, MemoryContext memory)
{
    auto* sealed = pg::make_owned<SealedIndex>(memory, index);
    MemoryContext previous = MemoryContextSwitchTo(memory);
    sealed->describe_columns();
    MemoryContextSwitchTo(previous);
    return sealed;
}

SealedIndex::~SealedIndex()
{
    RelationCloseSmgr(&shadow_);
    if (shadow_.rd_amcache != nullptr)
        pfree(shadow_.rd_amcache);
}

void SealedIndex::describe_columns()
{
    const std::size_t count = IndexRelationGetNumberOfAttributes(index_);
    const int support_count = index_->rd_indam->amsupport;
    plain_columns_ = RelationGetDescr(index_);
    columns_ = {pg::allocate<Column>(count), count};
    disguise_ = {CreateTemplateTupleDesc(count), pg::allocate<Oid>(count), pg::allocate<Oid>(count),
                 pg::allocate<FmgrInfo>(count * support_count)};
    for (int i = 0; i < std::ssize(columns_); ++i) {
        Column& column = *new (&columns_[i]) Column(index_, i, keys_);
        TupleDescInitEntry(disguise_.columns, i + 1, nullptr, BYTEAOID, -1, 0);
        FormData_pg_attribute* attribute = TupleDescAttr(disguise_.columns, i);
        attribute->attlen = column.sealed_length();
        attribute->attalign = attribute->attlen > 0 ? TYPALIGN_CHAR : TYPALIGN_INT;
        attribute->attstorage = attribute->attlen > 0 ? TYPSTORAGE_PLAIN : TYPSTORAGE_EXTERNAL;
        pg::note_changed_column(disguise_.columns, i);
        disguise_.families[i] = pg_lsn_family;
        disguise_.types[i] = PG_LSNOID;
        disguise_.support[i * support_count + BTORDER_PROC - 1] = column.order_function();
    }
}

SealedIndex::Disguise SealedIndex::Disguise::put_on(Relation relation) const
{
    return {std::exchange(relation->rd_att, columns),
            std::exchange(relation->rd_opfamily, families),
            std::exchange(relation->rd_opcintype, types),
            std::exchange(relation->rd_supportinfo, support)};
}

// The shadow has its own of all that an invalidation frees, or that points back at its relation.
Relation SealedIndex::shadow()
{
    std::ignore = pgstat_should_count_relation(index_); // gives the index its counters
    SMgrRelation storage = shadow_.rd_smgr;
    void* metapage = shadow_.rd_amcache;
    shadow_ = *index_;
    shadow_.rd_smgr = storage;
    shadow_.rd_amcache = metapage;
    shadow_.pgstat_enabled = false;
    if (index_->rd_options != nullptr) {
        options_ = *reinterpret_cast<const BTOptions*>(index_->rd_options);
        shadow_.rd_options = reinterpret_cast<bytea*>(&options_);
    }
    disguise_.put_on(&shadow_);
    return &shadow_;
}

IndexTuple SealedIndex::seal_entry(const Datum* values, const bool* nulls, ItemPointerData position,
                                   Relation table)
{
    EntrySpace space;
    pg::EntryValues sealed;
    std::size_t used = 0;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
        const Bytes rest = Bytes(space).subspan(std::min(used, space.size()));
        sealed.values[i] = PointerGetDatum(rest.data());
        sealed.nulls[i] = nulls[i];
        if (!nulls[i])
            used += INTALIGN(columns_[i].seal(values[i], rest));
    }
    if (used > space.size())
        raise_too_long(MAXALIGN(sizeof(IndexTupleData) + used), index_, table, position);
    IndexTuple entry =
        index_form_tuple(disguise_.columns, sealed.values.data(), sealed.nulls.data());
    if (IndexTupleSize(entry) > pg::max_btree_entry_size)
        raise_too_long(IndexTupleSize(entry), index_, table, position);
    entry->t_tid = position;
    return entry;
}

IndexTuple SealedIndex::open_entry(IndexTuple sealed)
{
    EntrySpace space;
    pg::EntryValues entry;
    index_deform_tuple(sealed, disguise_.columns, entry.values.data(), entry.nulls.data());
    std::size_t used = 0;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
        if (entry.nulls[i])
            continue;
        const std::size_t size = columns_[i].sealed_bytes(entry.values[i]).size();
        if (used + sizeof(ValueSpace) > space.size())
            ereport(ERROR, errcode(ERRCODE_INDEX_CORRUPTED),
                    errmsg("an entry of index \"%s\" is damaged", pg::qualified_name(index_)),
                    errdetail("It is too long."), errhint("REINDEX it."));
        entry.values[i] = columns_[i].open(entry.values[i], &space[used]);
        used += MAXALIGN(size);
    }
    return index_form_tuple(plain_columns_, entry.values.data(), entry.nulls.data());
}

} // namespace tde::indexes
