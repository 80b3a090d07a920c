// Writes pgoutput's INSERT, UPDATE and DELETE messages with each column's output function looked
// up once, not for every value. It knows nothing of filters, column lists or partition roots.
#pragma once

#include "tdeoutput/decode/send/value_encoder.hpp"
#include "tdeoutput/pg/rows.hpp"

namespace tde::decode {

class RowEncoder {
public:
    // It lives in the current memory context, and holds while the table and its types stay as is.
    // `encoder_of` takes a type's OID.
    template <typename Find>
    static RowEncoder* make(Relation relation, const Find& encoder_of)
    {
        TupleDesc descriptor = RelationGetDescr(relation);
        RowEncoder* encoder = allocate(descriptor);
        for (Field& field : encoder->fields_)
            field.values = encoder_of(TupleDescAttr(descriptor, field.column)->atttypid);
        return encoder;
    }
    void destroy();

    // `xid` is invalid outside a streamed transaction. Leaves garbage in the current context.
    void encode(StringInfo out, TransactionId xid, Relation relation, HeapTuple old_row,
                HeapTuple new_row, ReorderBufferChangeType action);

private:
    struct Field {
        int column;
        bool is_varlena;
        ValueEncoder* values;
    };

    static RowEncoder* allocate(TupleDesc descriptor);
    void encode_row(StringInfo out, TupleDesc descriptor, HeapTuple row);

    std::span<Field> fields_;
    pg::RowValues row_;
};

} // namespace tde::decode
