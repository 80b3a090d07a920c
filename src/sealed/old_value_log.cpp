#include "tdeoutput/sealed/old_value_log.hpp"

#include "tdeoutput/pg/own_messages.hpp"

namespace tde::sealed {

static_assert(std::is_same_v<OldKeyColumns::Number, AttrNumber>);

void log_old_chunk(Oid value_id, int32 number, ConstBytes sealed)
{
    const OldChunk::Header header{MyDatabaseId, value_id, number};
    pg::log_own_message(pg::Reader::decoder, OldChunk::prefix,
                        {bytes_at(&header, sizeof header), sealed});
}

void log_end_of_old_chunks()
{
    log_old_chunk(InvalidOid, 0, {});
}

KeyColumns KeyColumns::of(const Bitmapset* columns)
{
    KeyColumns key;
    for (int member = -1; (member = bms_next_member(columns, member)) >= 0;)
        key.numbers[key.count++] =
            static_cast<AttrNumber>(member + FirstLowInvalidHeapAttributeNumber);
    return key;
}

KeyColumns KeyColumns::of(const OldKeyColumns& logged)
{
    KeyColumns key;
    for (; key.count < logged.count(); ++key.count)
        key.numbers[key.count] = logged[key.count];
    return key;
}

void log_key_columns(const KeyColumns& columns)
{
    static FullTransactionId last_xid = InvalidFullTransactionId;
    static KeyColumns last_columns;
    const FullTransactionId xid = GetCurrentFullTransactionId();
    if (FullTransactionIdEquals(xid, last_xid) && columns == last_columns)
        return;
    pg::log_own_message(pg::Reader::decoder, OldKeyColumns::prefix,
                        {bytes_at(&MyDatabaseId, sizeof(Oid)),
                         bytes_at(columns.numbers.data(), columns.count * sizeof(AttrNumber))});
    last_xid = xid;
    last_columns = columns;
}

} // namespace tde::sealed
