#include "tdeoutput/sealed/old_value_log.hpp"

extern "C" {
#include "access/xloginsert.h"
#include "replication/message.h"
}

namespace tde::sealed {
namespace {

constexpr std::string_view chunk_prefix = "tde_heap.1";
constexpr std::string_view key_prefix = "tde_heap.k";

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

// Empty for any other message.
ConstBytes payload_of(XLogReaderState* record, std::string_view prefix)
{
    const auto* message = reinterpret_cast<const xl_logical_message*>(XLogRecGetData(record));
    if (OidIsValid(message->dbId) || message->message != prefix)
        return {};
    return bytes_at(message->message + message->prefix_size, message->message_size);
}

} // namespace

void log_old_chunk(Oid value_id, int32 number, ConstBytes sealed)
{
    const OldChunk::Header header{MyDatabaseId, value_id, number};
    log_message(chunk_prefix, bytes_at(&header, sizeof header), sealed);
}

void log_end_of_old_chunks()
{
    log_old_chunk(InvalidOid, 0, {});
}

std::optional<OldChunk> parse_old_chunk(XLogReaderState* record)
{
    const ConstBytes payload = payload_of(record, chunk_prefix);
    if (payload.size() < sizeof(OldChunk::Header))
        return std::nullopt;
    return OldChunk{load<OldChunk::Header>(payload.data()),
                    payload.subspan(sizeof(OldChunk::Header))};
}

KeyColumns KeyColumns::of(const Bitmapset* columns)
{
    KeyColumns key;
    for (int member = -1; (member = bms_next_member(columns, member)) >= 0;)
        key.numbers[key.count++] =
            static_cast<AttrNumber>(member + FirstLowInvalidHeapAttributeNumber);
    return key;
}

void log_key_columns(const KeyColumns& columns)
{
    static FullTransactionId last_xid = InvalidFullTransactionId;
    static KeyColumns last_columns;
    const FullTransactionId xid = GetCurrentFullTransactionId();
    if (FullTransactionIdEquals(xid, last_xid) && columns == last_columns)
        return;
    log_message(key_prefix, bytes_at(&MyDatabaseId, sizeof(Oid)),
                bytes_at(columns.numbers.data(), columns.count * sizeof(AttrNumber)));
    last_xid = xid;
    last_columns = columns;
}

std::optional<KeyColumns> parse_key_columns(XLogReaderState* record, Oid database)
{
    const ConstBytes payload = payload_of(record, key_prefix);
    KeyColumns columns;
    if (payload.size() < sizeof(Oid) || payload.size() > sizeof(Oid) + sizeof columns.numbers ||
        load<Oid>(payload.data()) != database)
        return std::nullopt;
    columns.count = (payload.size() - sizeof(Oid)) / sizeof(AttrNumber);
    memcpy(columns.numbers.data(), payload.data() + sizeof(Oid),
           columns.count * sizeof(AttrNumber));
    return columns;
}

} // namespace tde::sealed
