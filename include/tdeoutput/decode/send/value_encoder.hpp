// Writes one type's values as pgoutput does. The common types are formatted in place, and all
// else by the type's own function.
#pragma once

#include "tdeoutput/pg/server.hpp"

namespace tde::decode {

inline void reserve(StringInfo out, std::size_t size)
{
    if (size >= static_cast<std::size_t>(out->maxlen - out->len)) [[unlikely]]
        enlargeStringInfo(out, static_cast<int>(std::min<std::size_t>(size, MaxAllocSize)));
}

class ValueEncoder {
public:
    // It may keep data in the current memory context.
    ValueEncoder(Oid type, bool prefers_binary);

    // Not for a NULL or an unchanged value. Leaves garbage in the current context.
    void encode(StringInfo out, Datum value)
    {
        if (shortcut_ == nullptr || !shortcut_(out, value))
            encode_by_function(out, value);
    }

    // False if it leaves this value to the type's function.
    using Shortcut = bool (*)(StringInfo out, Datum value);

private:
    void encode_by_function(StringInfo out, Datum value);

    Shortcut shortcut_;
    FmgrInfo function_;
    bool is_binary_;
};

} // namespace tde::decode
