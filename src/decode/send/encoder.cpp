#include "tdeoutput/decode/send/encoder.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "port/pg_bswap.h"
#include "replication/logicalproto.h"
}

namespace tde::decode {
namespace {

template <typename T>
void append(StringInfo out, T value)
{
    reserve(out, sizeof value);
    store(reinterpret_cast<std::uint8_t*>(out->data + out->len), value);
    out->len += sizeof value;
}

} // namespace

RowEncoder* RowEncoder::allocate(TupleDesc descriptor)
{
    auto* fields = pg::allocate<Field>(descriptor->natts);
    std::size_t count = 0;
    for (int i = 0; i < descriptor->natts; ++i) {
        const Form_pg_attribute column = TupleDescAttr(descriptor, i);
        if (!column->attisdropped)
            fields[count++] = {i, column->attlen == -1, nullptr};
    }

    auto* encoder = pg::allocate<RowEncoder>();
    encoder->fields_ = {fields, count};
    encoder->row_ = {pg::allocate<Datum>(descriptor->natts), pg::allocate<bool>(descriptor->natts)};
    return encoder;
}

void RowEncoder::destroy()
{
    pfree(fields_.data());
    pfree(row_.values);
    pfree(row_.nulls);
    pfree(this);
}

void RowEncoder::encode_row(StringInfo out, TupleDesc descriptor, HeapTuple row)
{
    heap_deform_tuple(row, descriptor, row_.values, row_.nulls);
    append(out, pg_hton16(static_cast<uint16>(fields_.size())));
    for (Field& field : fields_) {
        const Datum value = row_.values[field.column];
        if (row_.nulls[field.column])
            append<char>(out, LOGICALREP_COLUMN_NULL);
        else if (field.is_varlena && VARATT_IS_EXTERNAL_ONDISK(pg::as_varlena(value)))
            append<char>(out, LOGICALREP_COLUMN_UNCHANGED);
        else
            field.values->encode(out, value);
    }
}

void RowEncoder::encode(StringInfo out, TransactionId xid, Relation relation, HeapTuple old_row,
                        HeapTuple new_row, ReorderBufferChangeType action)
{
    append<char>(out, action == REORDER_BUFFER_CHANGE_INSERT   ? LOGICAL_REP_MSG_INSERT
                      : action == REORDER_BUFFER_CHANGE_UPDATE ? LOGICAL_REP_MSG_UPDATE
                                                               : LOGICAL_REP_MSG_DELETE);
    if (TransactionIdIsValid(xid))
        append(out, pg_hton32(xid));
    append(out, pg_hton32(RelationGetRelid(relation)));
    if (old_row != nullptr) {
        append<char>(out, relation->rd_rel->relreplident == REPLICA_IDENTITY_FULL ? 'O' : 'K');
        encode_row(out, RelationGetDescr(relation), old_row);
    }
    if (new_row != nullptr) {
        append<char>(out, 'N');
        encode_row(out, RelationGetDescr(relation), new_row);
    }
    out->data[out->len] = '\0'; // as the server's own appends leave it
}

} // namespace tde::decode
