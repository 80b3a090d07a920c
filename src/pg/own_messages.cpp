#include "tdeoutput/pg/own_messages.hpp"

#include "tdeoutput/core/formats/logical_message.hpp"
#include "tdeoutput/pg/registry.hpp"

extern "C" {
#include "access/xloginsert.h"
#include "replication/message.h"
}

namespace tde::pg {
namespace {

using Header = LogicalMessage::Header;
static_assert(sizeof(Header) == SizeOfLogicalMessage);
static_assert(offsetof(Header, database) == offsetof(xl_logical_message, dbId));
static_assert(offsetof(Header, prefix_size) == offsetof(xl_logical_message, prefix_size));
static_assert(offsetof(Header, content_size) == offsetof(xl_logical_message, message_size));

struct Listener {
    std::string_view prefix;
    void (*use)(ConstBytes);

    bool operator==(const Listener&) const = default;
};

Registry<Listener> listeners;
void (*next_redo)(XLogReaderState*) = nullptr;

void redo_message(XLogReaderState* record)
{
    next_redo(record);
    LogicalMessage message;
    if (message.read(bytes_at(XLogRecGetData(record), XLogRecGetDataLen(record))) != nullptr)
        return;
    for (const Listener& listener : listeners.entries())
        if (message.is_ours(listener.prefix))
            listener.use(message.content);
}

void register_data(ConstBytes bytes)
{
    if (!bytes.empty())
        XLogRegisterData(const_cast<char*>(text_of(bytes).data()), static_cast<int>(bytes.size()));
}

} // namespace

XLogRecPtr log_own_message(Reader reader, std::string_view prefix,
                           std::initializer_list<ConstBytes> parts)
{
    xl_logical_message message;
    memset(&message, 0, SizeOfLogicalMessage);
    message.transactional = reader == Reader::decoder;
    message.prefix_size = prefix.size() + 1;
    for (const ConstBytes part : parts)
        message.message_size += part.size();
    if (message.transactional)
        GetCurrentTransactionId(); // this may be the transaction's first record

    XLogBeginInsert();
    register_data(bytes_at(&message, SizeOfLogicalMessage));
    register_data(bytes_at(prefix.data(), message.prefix_size));
    for (const ConstBytes part : parts)
        register_data(part);
    XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
    return XLogInsert(RM_LOGICALMSG_ID, XLOG_LOGICAL_MESSAGE);
}

void on_replay_of(std::string_view prefix, void (*use)(ConstBytes))
{
    if (next_redo == nullptr)
        next_redo = std::exchange(RmgrTable[RM_LOGICALMSG_ID].rm_redo, redo_message);
    listeners.add({prefix, use});
}

} // namespace tde::pg
