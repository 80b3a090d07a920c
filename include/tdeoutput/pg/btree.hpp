// The server's B-tree code.
#pragma once

#include "tdeoutput/pg/compat.hpp"

namespace tde::pg {

// BTMaxItemSize, which before 18 wants a page: three entries fit one, each with a heap position.
inline constexpr std::size_t max_btree_entry_size =
    MAXALIGN_DOWN((BLCKSZ - MAXALIGN(SizeOfPageHeaderData + 3 * sizeof(ItemIdData)) -
                   MAXALIGN(sizeof(BTPageOpaqueData))) /
                  3) -
    MAXALIGN(sizeof(ItemPointerData));

inline IndexTuple entry_at(Page page, OffsetNumber offset)
{
    return reinterpret_cast<IndexTuple>(PageGetItem(page, PageGetItemId(page, offset)));
}

// By its handler, so that an access method of another name counts too.
inline bool is_btree(Relation index)
{
    return index->rd_rel->relkind == RELKIND_INDEX && index->rd_amhandler == F_BTHANDLER;
}

// The columns of an index entry.
struct EntryValues {
    std::array<Datum, INDEX_MAX_KEYS> values;
    std::array<bool, INDEX_MAX_KEYS> nulls;
};

} // namespace tde::pg
