// Key records in the pages of the key store. The caller has locked the page.
#pragma once

#include "tdeoutput/keys/key_store.hpp"

namespace tde::keys {

// Empty if the row is damaged.
inline Bytes payload_of(HeapTuple tuple)
{
    const std::size_t start = tuple->t_data->t_hoff;
    auto* payload = reinterpret_cast<varlena*>(reinterpret_cast<char*>(tuple->t_data) + start);
    if (HeapTupleHasNulls(tuple) || start + VARHDRSZ > tuple->t_len ||
        VARATT_IS_EXTERNAL(payload) || VARSIZE_ANY(payload) < VARHDRSZ ||
        start + VARSIZE_ANY(payload) > tuple->t_len)
        return {};
    return bytes_at(VARDATA_ANY(payload), VARSIZE_ANY_EXHDR(payload));
}

inline KeyRecord parse_row(HeapTuple tuple)
{
    const std::optional<KeyRecord> record = KeyRecord::parse(payload_of(tuple));
    if (!record)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("row (%u,%u) of tde_heap.key_store is not valid",
                       ItemPointerGetBlockNumber(&tuple->t_self),
                       ItemPointerGetOffsetNumber(&tuple->t_self)),
                errhint("It is damaged, or a later release of tdeoutput wrote it."));
    return *record;
}

} // namespace tde::keys
