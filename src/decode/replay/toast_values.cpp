#include "tdeoutput/decode/replay/toast_values.hpp"

#include "tdeoutput/decode/flaws.hpp"
#include "tdeoutput/pg/catalog.hpp"

namespace tde::decode {
namespace {

// Kept from row to row, because fresh memory costs a page fault for every 4 kB.
constexpr Size kept_memory = 2 * JoinedValues<ValueMemory>::max_usual_size;

// The rows of a table rewrite reach no callback, so nothing would ever clear their values.
bool belongs_to_rewrite(const ChunkHeader& chunk)
{
    const Oid relation = pg::relation_of_file({chunk.tablespace, MyDatabaseId, chunk.file_number});
    return OidIsValid(pg::class_field(relation, &FormData_pg_class::relrewrite));
}

} // namespace

void PendingValues::add_chunk(const ReorderBuffer* buffer, XLogRecPtr lsn, ConstBytes message)
{
    ChunkHeader chunk;
    if (const Flaw flaw = chunk.read(message)) [[unlikely]]
        raise_flaw(flaw, "spilled TOAST chunk", lsn);
    const ConstBytes content = message.subspan(sizeof chunk);
    if (chunk.kind == ChunkHeader::withdraw_all) {
        clear();
        return;
    }
    if (chunk.number == 0)
        is_discarding_ = chunk.kind == ChunkHeader::of_new_row && !buffer->output_rewrites &&
                         belongs_to_rewrite(chunk);
    if (is_discarding_)
        return;
    if (memory.context == nullptr)
        memory.context = GenerationContextCreate(
            static_cast<LogicalDecodingContext*>(buffer->private_data)->context,
            "tdeoutput TOAST values", kept_memory, kept_memory, 4 * kept_memory);
    if (!add(chunk, lsn, content))
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("chunk %d of TOAST value %u at %X/%X is out of order", chunk.number,
                       chunk.value_id, LSN_FORMAT_ARGS(lsn)));
}

} // namespace tde::decode
