#include "tdeoutput/decode/send/value_encoder.hpp"

#include "tdeoutput/core/formats/value_text.hpp"
#include "tdeoutput/pg/rows.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "mb/pg_wchar.h"
#include "pgtime.h"
#include "port/pg_bswap.h"
#include "replication/logicalproto.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/uuid.h"
}

namespace tde::decode {
namespace {

constexpr char as_text = LOGICALREP_COLUMN_TEXT;
constexpr char as_binary = LOGICALREP_COLUMN_BINARY;
constexpr int value_header_size = 1 + sizeof(uint32);

// `write` fills up to `capacity` bytes and returns their end, or null to append nothing.
template <typename Write>
bool append_value(StringInfo out, char kind, std::size_t capacity, const Write& write)
{
    reserve(out, value_header_size + capacity);
    char* start = out->data + out->len;
    const char* end = write(start + value_header_size);
    if (end == nullptr)
        return false;
    const auto size = static_cast<uint32>(end - start);
    start[0] = kind;
    store(reinterpret_cast<std::uint8_t*>(start + 1), pg_hton32(size - value_header_size));
    out->len += static_cast<int>(size);
    return true;
}

bool append_bytes(StringInfo out, char kind, std::string_view bytes)
{
    return append_value(out, kind, bytes.size(),
                        [&](char* to) { return to + bytes.copy(to, bytes.size()); });
}

bool append_converted(StringInfo out, char kind, std::string_view text)
{
    const char* converted = pg_server_to_client(text.data(), static_cast<int>(text.size()));
    return append_bytes(out, kind, converted == text.data() ? text : converted);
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

template <typename Integer>
Integer integer_in(Datum value)
{
    return static_cast<Integer>(sizeof(Integer) == sizeof(int64) ? DatumGetInt64(value) : value);
}

// Text

template <typename Integer>
bool integer_text(StringInfo out, Datum value)
{
    return append_value(out, as_text, MAXINT8LEN, [value](char* to) {
        return std::to_chars(to, to + MAXINT8LEN, integer_in<Integer>(value)).ptr;
    });
}

bool boolean_text(StringInfo out, Datum value)
{
    return append_bytes(out, as_text, DatumGetBool(value) ? "t" : "f");
}

bool string_text(StringInfo out, Datum value)
{
    return append_converted(out, as_text, c_string_in(content_of(value)));
}

bool bytea_text(StringInfo out, Datum value)
{
    if (bytea_output != BYTEA_OUTPUT_HEX)
        return false;
    const std::string_view bytes = text_of(content_of(value));
    return append_value(out, as_text, 2 + 2 * bytes.size(), [&](char* to) {
        to[0] = '\\';
        to[1] = 'x';
        return to + 2 + hex_encode(bytes.data(), bytes.size(), to + 2);
    });
}

bool float4_text(StringInfo out, Datum value)
{
    return extra_float_digits > 0 &&
           append_value(out, as_text, FLOAT_SHORTEST_DECIMAL_LEN, [value](char* to) {
               return to + float_to_shortest_decimal_bufn(DatumGetFloat4(value), to);
           });
}

bool float8_text(StringInfo out, Datum value)
{
    return extra_float_digits > 0 &&
           append_value(out, as_text, DOUBLE_SHORTEST_DECIMAL_LEN, [value](char* to) {
               return to + double_to_shortest_decimal_bufn(DatumGetFloat8(value), to);
           });
}

bool numeric_text(StringInfo out, Datum value)
{
    const std::optional<StoredNumeric> number = StoredNumeric::parse(content_of(value));
    return number && append_value(out, as_text, number->room_for_text(),
                                  [&](char* to) { return number->write(to); });
}

bool uuid_text(StringInfo out, Datum value)
{
    return append_value(out, as_text, max_fixed_text_size,
                        [value](char* to) { return write_uuid(to, DatumGetUUIDP(value)->data); });
}

char* write_in_session_zone(char* to, TimestampTz time)
{
    if (!IS_VALID_TIMESTAMP(time))
        return nullptr;
    const pg_time_t second = time / USECS_PER_SEC - (time % USECS_PER_SEC < 0 ? 1 : 0) +
                             int64{POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE} * SECS_PER_DAY;
    // Unlike pg_localtime, this gives the offset without working out a date.
    long offset = 0;
    long next_offset = 0;
    int is_summer = 0;
    pg_time_t next_change = 0;
    if (pg_next_dst_boundary(&second, &offset, &is_summer, &next_change, &next_offset, &is_summer,
                             session_timezone) < 0)
        return nullptr;
    to = write_timestamp(to, time + offset * USECS_PER_SEC);
    return to != nullptr ? write_utc_offset(to, offset) : nullptr;
}

template <typename Integer, auto write>
bool time_text(StringInfo out, Datum value)
{
    return DateStyle == USE_ISO_DATES &&
           append_value(out, as_text, max_fixed_text_size,
                        [value](char* to) { return write(to, integer_in<Integer>(value)); });
}

// Binary

template <typename Integer>
bool integer_binary(StringInfo out, Datum value)
{
    const uint64 big_endian = pg_hton64(static_cast<uint64>(integer_in<Integer>(value)));
    return append_bytes(out, as_binary,
                        text_of(bytes_at(&big_endian, sizeof big_endian).last(sizeof(Integer))));
}

bool boolean_binary(StringInfo out, Datum value)
{
    return integer_binary<int8>(out, DatumGetBool(value) ? 1 : 0);
}

bool string_binary(StringInfo out, Datum value)
{
    return append_converted(out, as_binary, text_of(content_of(value)));
}

bool bytea_binary(StringInfo out, Datum value)
{
    return append_bytes(out, as_binary, text_of(content_of(value)));
}

bool uuid_binary(StringInfo out, Datum value)
{
    return append_bytes(out, as_binary, text_of(DatumGetUUIDP(value)->data));
}

// By function, which a domain shares with its base type when it is written.
ValueEncoder::Shortcut shortcut_for(Oid function)
{
    switch (function) {
    case F_INT2OUT:
        return integer_text<int16>;
    case F_INT4OUT:
        return integer_text<int32>;
    case F_INT8OUT:
        return integer_text<int64>;
    case F_BOOLOUT:
        return boolean_text;
    case F_TEXTOUT:
    case F_VARCHAROUT:
    case F_BPCHAROUT:
    case F_JSON_OUT:
        return string_text;
    case F_BYTEAOUT:
        return bytea_text;
    case F_FLOAT4OUT:
        return float4_text;
    case F_FLOAT8OUT:
        return float8_text;
    case F_NUMERIC_OUT:
        return numeric_text;
    case F_UUID_OUT:
        return uuid_text;
    case F_DATE_OUT:
        return time_text<int32, write_date>;
    case F_TIMESTAMP_OUT:
        return time_text<int64, write_timestamp>;
    case F_TIMESTAMPTZ_OUT:
        return time_text<int64, write_in_session_zone>;

    case F_INT2SEND:
        return integer_binary<int16>;
    case F_INT4SEND:
    case F_FLOAT4SEND:
    case F_DATE_SEND:
        return integer_binary<int32>;
    case F_INT8SEND:
    case F_FLOAT8SEND:
    case F_TIMESTAMP_SEND:
    case F_TIMESTAMPTZ_SEND:
        return integer_binary<int64>;
    case F_BOOLSEND:
        return boolean_binary;
    case F_TEXTSEND:
    case F_VARCHARSEND:
    case F_BPCHARSEND:
    case F_JSON_SEND:
        return string_binary;
    case F_BYTEASEND:
        return bytea_binary;
    case F_UUID_SEND:
        return uuid_binary;
    default:
        return nullptr;
    }
}

} // namespace

ValueEncoder::ValueEncoder(Oid type, bool prefers_binary)
{
    HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
    if (tuple == nullptr)
        elog(ERROR, "cache lookup failed for type %u", type);
    const auto* row = reinterpret_cast<Form_pg_type>(GETSTRUCT(tuple));
    is_binary_ = prefers_binary && OidIsValid(row->typsend);
    fmgr_info(is_binary_ ? row->typsend : row->typoutput, &function_);
    shortcut_ = shortcut_for(function_.fn_oid);
    ReleaseSysCache(tuple);
}

void ValueEncoder::encode_by_function(StringInfo out, Datum value)
{
    if (is_binary_)
        bytea_binary(out, PointerGetDatum(SendFunctionCall(&function_, value)));
    else
        append_converted(out, as_text, OutputFunctionCall(&function_, value));
}

} // namespace tde::decode
