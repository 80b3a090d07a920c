#include "tdeoutput/pg/old_value_log.hpp"

extern "C" {
#include "access/xloginsert.h"
#include "replication/message.h"
}

namespace tde::pg {
namespace {

constexpr auto prefix = std::to_array("tde_heap.1");

void register_data(const void* data, std::size_t size)
{
    if (size > 0)
        XLogRegisterData(static_cast<char*>(const_cast<void*>(data)), static_cast<int>(size));
}

} // namespace

void log_old_chunk(Oid value_id, int32 number, ConstBytes sealed)
{
    GetCurrentTransactionId(); // this may be the transaction's first record
    const OldChunk::Header header{MyDatabaseId, value_id, number};
    xl_logical_message message;
    memset(&message, 0, SizeOfLogicalMessage);
    message.dbId = InvalidOid;
    message.transactional = true;
    message.prefix_size = prefix.size();
    message.message_size = sizeof header + sealed.size();

    XLogBeginInsert();
    register_data(&message, SizeOfLogicalMessage);
    register_data(prefix.data(), prefix.size());
    register_data(&header, sizeof header);
    register_data(sealed.data(), sealed.size());
    XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
    XLogInsert(RM_LOGICALMSG_ID, XLOG_LOGICAL_MESSAGE);
}

void log_end_of_old_chunks()
{
    log_old_chunk(InvalidOid, 0, {});
}

std::optional<OldChunk> parse_old_chunk(XLogReaderState* record)
{
    const auto* message = reinterpret_cast<const xl_logical_message*>(XLogRecGetData(record));
    if (OidIsValid(message->dbId) || strcmp(message->message, prefix.data()) != 0 ||
        message->message_size < sizeof(OldChunk::Header))
        return std::nullopt;
    const ConstBytes payload =
        bytes_at(message->message + message->prefix_size, message->message_size);
    return OldChunk{load<OldChunk::Header>(payload.data()),
                    payload.subspan(sizeof(OldChunk::Header))};
}

} // namespace tde::pg
