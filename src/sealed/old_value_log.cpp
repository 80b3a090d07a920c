#include "tdeoutput/sealed/old_value_log.hpp"

#include "tdeoutput/core/formats/logical_message.hpp"

extern "C" {
#include "access/xloginsert.h"
#include "replication/message.h"
}

namespace tde::sealed {
namespace {

using Header = LogicalMessage::Header;
static_assert(sizeof(Header) == SizeOfLogicalMessage);
static_assert(offsetof(Header, database) == offsetof(xl_logical_message, dbId));
static_assert(offsetof(Header, prefix_size) == offsetof(xl_logical_message, prefix_size));
static_assert(offsetof(Header, content_size) == offsetof(xl_logical_message, message_size));
static_assert(std::is_same_v<OldKeyColumns::Number, AttrNumber>);

void register_data(ConstBytes bytes)
{
    if (!bytes.empty())
        XLogRegisterData(const_cast<char*>(text_of(bytes).data()), static_cast<int>(bytes.size()));
}

// The prefix is a literal, and is logged with its NUL.
void log_message(std::string_view prefix, ConstBytes header, ConstBytes rest)
{
    GetCurrentTransactionId(); // this may be the transaction's first record
    xl_logical_message message;
    memset(&message, 0, SizeOfLogicalMessage);
    message.dbId = InvalidOid;
    message.transactional = true;
    message.prefix_size = prefix.size() + 1;
    message.message_size = header.size() + rest.size();

    XLogBeginInsert();
    register_data(bytes_at(&message, SizeOfLogicalMessage));
    register_data(bytes_at(prefix.data(), message.prefix_size));
    register_data(header);
    register_data(rest);
    XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
    XLogInsert(RM_LOGICALMSG_ID, XLOG_LOGICAL_MESSAGE);
}

} // namespace

void log_old_chunk(Oid value_id, int32 number, ConstBytes sealed)
{
    const OldChunk::Header header{MyDatabaseId, value_id, number};
    log_message(OldChunk::prefix, bytes_at(&header, sizeof header), sealed);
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
    log_message(OldKeyColumns::prefix, bytes_at(&MyDatabaseId, sizeof(Oid)),
                bytes_at(columns.numbers.data(), columns.count * sizeof(AttrNumber)));
    last_xid = xid;
    last_columns = columns;
}

} // namespace tde::sealed
