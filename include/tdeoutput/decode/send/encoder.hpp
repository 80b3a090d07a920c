// Writes pgoutput's INSERT, UPDATE and DELETE messages with each column's output function looked
// up once, not for every value. It knows nothing of filters, column lists or partition roots.
#pragma once

#include "tdeoutput/pg/rows.hpp"

namespace tde::decode {

class RowEncoder {
public:
    // It lives in the current memory context, and holds while the table and its types stay as is.
    static RowEncoder* make(Relation relation, bool is_binary);

    // `xid` is invalid outside a streamed transaction. Leaves garbage in the current context.
    void encode(StringInfo out, TransactionId xid, Relation relation, HeapTuple old_row,
                HeapTuple new_row, ReorderBufferChangeType action);

private:
    enum class Method : std::uint8_t {
        int2,
        int4,
        int8,
        boolean,
        string,
        bytea,
        as_text,
        as_binary
    };

    struct Field {
        int column;
        Method method;
        bool is_varlena;
        FmgrInfo function;
    };

    static Method text_method(Oid function);
    void encode_row(StringInfo out, TupleDesc descriptor, HeapTuple row);
    static void encode_value(StringInfo out, Field& field, Datum value);

    std::span<Field> fields_;
    pg::RowValues row_;
};

} // namespace tde::decode
