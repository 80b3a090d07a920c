#include "tdeoutput/decode/send/encoder.hpp"

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "replication/logicalproto.h"
#include "utils/bytea.h"
}

namespace tde::decode {
namespace {

constexpr int value_header_size = 1 + sizeof(uint32);

void reserve(StringInfo out, std::size_t size)
{
    if (size >= static_cast<std::size_t>(out->maxlen - out->len)) [[unlikely]]
        enlargeStringInfo(out, static_cast<int>(std::min<std::size_t>(size, MaxAllocSize)));
}

template <typename T>
void append(StringInfo out, T value)
{
    reserve(out, sizeof value);
    store(reinterpret_cast<std::uint8_t*>(out->data + out->len), value);
    out->len += sizeof value;
}

// `write` fills up to `capacity` bytes and returns how many.
template <typename Write>
void append_value(StringInfo out, char kind, std::size_t capacity, const Write& write)
{
    reserve(out, value_header_size + capacity);
    char* start = out->data + out->len;
    const auto size = static_cast<uint32>(write(start + value_header_size));
    start[0] = kind;
    store(reinterpret_cast<std::uint8_t*>(start + 1), pg_hton32(size));
    out->len += static_cast<int>(value_header_size + size);
}

void append_bytes(StringInfo out, char kind, std::string_view bytes)
{
    append_value(out, kind, bytes.size(), [&](char* to) { return bytes.copy(to, bytes.size()); });
}

void append_text(StringInfo out, std::string_view text)
{
    const char* converted = pg_server_to_client(text.data(), static_cast<int>(text.size()));
    append_bytes(out, LOGICALREP_COLUMN_TEXT, converted == text.data() ? text : converted);
}

// Without the copy that detoasting makes of a value that is already in memory.
ConstBytes content_of(Datum datum)
{
    varlena* value = pg::as_varlena(datum);
    if (VARATT_IS_EXTERNAL_INDIRECT(value))
        value =
            load<varatt_indirect>(reinterpret_cast<std::uint8_t*>(VARDATA_EXTERNAL(value))).pointer;
    if (VARATT_IS_COMPRESSED(value) || VARATT_IS_EXTERNAL(value))
        value = detoast_attr(value);
    return bytes_at(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));
}

void append_hex(StringInfo out, ConstBytes bytes)
{
    append_value(out, LOGICALREP_COLUMN_TEXT, 2 + 2 * bytes.size(), [&](char* to) {
        to[0] = '\\';
        to[1] = 'x';
        return 2 + hex_encode(text_of(bytes).data(), bytes.size(), to + 2);
    });
}

} // namespace

// By output function, which a domain shares with its base type.
RowEncoder::Method RowEncoder::text_method(Oid function)
{
    switch (function) {
    case F_INT2OUT:
        return Method::int2;
    case F_INT4OUT:
        return Method::int4;
    case F_INT8OUT:
        return Method::int8;
    case F_BOOLOUT:
        return Method::boolean;
    case F_TEXTOUT:
    case F_VARCHAROUT:
    case F_BPCHAROUT:
    case F_JSON_OUT:
        return Method::string;
    case F_BYTEAOUT:
        return Method::bytea;
    default:
        return Method::as_text;
    }
}

RowEncoder* RowEncoder::make(Relation relation, bool is_binary)
{
    TupleDesc descriptor = RelationGetDescr(relation);
    auto* fields = pg::allocate<Field>(descriptor->natts);
    std::size_t count = 0;
    for (int i = 0; i < descriptor->natts; ++i) {
        const Form_pg_attribute column = TupleDescAttr(descriptor, i);
        if (column->attisdropped)
            continue;
        HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(column->atttypid));
        if (tuple == nullptr)
            elog(ERROR, "cache lookup failed for type %u", column->atttypid);
        const auto* type = reinterpret_cast<Form_pg_type>(GETSTRUCT(tuple));
        const bool sends_binary = is_binary && OidIsValid(type->typsend);
        Field& field = fields[count++];
        field.column = i;
        field.method = sends_binary ? Method::as_binary : text_method(type->typoutput);
        field.is_varlena = column->attlen == -1;
        fmgr_info(sends_binary ? type->typsend : type->typoutput, &field.function);
        ReleaseSysCache(tuple);
    }

    auto* encoder = pg::allocate<RowEncoder>();
    encoder->fields_ = {fields, count};
    encoder->row_ = {pg::allocate<Datum>(descriptor->natts), pg::allocate<bool>(descriptor->natts)};
    return encoder;
}

void RowEncoder::encode_value(StringInfo out, Field& field, Datum value)
{
    const auto append_integer = [out](int64 number) {
        append_value(out, LOGICALREP_COLUMN_TEXT, MAXINT8LEN + 1,
                     [number](char* to) { return pg_lltoa(number, to); });
    };
    switch (field.method) {
    case Method::int2:
        append_integer(DatumGetInt16(value));
        return;
    case Method::int4:
        append_integer(DatumGetInt32(value));
        return;
    case Method::int8:
        append_integer(DatumGetInt64(value));
        return;
    case Method::boolean:
        append_bytes(out, LOGICALREP_COLUMN_TEXT, DatumGetBool(value) ? "t" : "f");
        return;
    case Method::string:
        append_text(out, c_string_in(content_of(value)));
        return;
    case Method::bytea:
        if (bytea_output != BYTEA_OUTPUT_HEX)
            break;
        append_hex(out, content_of(value));
        return;
    case Method::as_binary:
        append_bytes(
            out, LOGICALREP_COLUMN_BINARY,
            text_of(content_of(PointerGetDatum(SendFunctionCall(&field.function, value)))));
        return;
    case Method::as_text:
        break;
    }
    append_text(out, OutputFunctionCall(&field.function, value));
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
            encode_value(out, field, value);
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
