#include "tdeoutput/core/formats/old_row_message.hpp"

#include "tdeoutput/core/formats/logical_message.hpp"

namespace tde {
namespace {

Flaw read_chunk(ConstBytes content, std::optional<OldChunk>& chunk) noexcept
{
    if (content.size() < sizeof(OldChunk::Header))
        return "It is shorter than the header of an old value's chunk.";
    chunk = {load<OldChunk::Header>(content.data()), content.subspan(sizeof(OldChunk::Header))};
    return nullptr;
}

Flaw read_key_columns(ConstBytes content, std::size_t max_count,
                      std::optional<OldKeyColumns>& result) noexcept
{
    constexpr std::size_t header_size = sizeof(OldKeyColumns::database);
    if (content.size() < header_size || content.size() % sizeof(OldKeyColumns::Number) != 0)
        return "Its list of key columns is cut short.";
    const OldKeyColumns columns{load<std::uint32_t>(content.data()), content.subspan(header_size)};
    if (columns.count() > max_count)
        return "It lists more key columns than an index can have.";
    for (std::size_t i = 0; i < columns.count(); ++i)
        if (columns[i] <= (i > 0 ? columns[i - 1] : 0))
            return "The numbers of its key columns do not ascend from 1.";
    result = columns;
    return nullptr;
}

} // namespace

Flaw OldRowMessage::read(ConstBytes record, std::size_t max_key_columns) noexcept
{
    LogicalMessage message;
    if (const Flaw flaw = message.read(record))
        return flaw;
    if (message.is_ours(OldChunk::prefix))
        return read_chunk(message.content, chunk);
    if (message.is_ours(OldKeyColumns::prefix))
        return read_key_columns(message.content, max_key_columns, key_columns);
    return nullptr;
}

} // namespace tde
