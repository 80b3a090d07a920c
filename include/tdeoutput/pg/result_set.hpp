// The rows that a set-returning SQL function gives back.
#pragma once

#include "tdeoutput/pg/memory.hpp"

extern "C" {
#include "funcapi.h"
}

namespace tde::pg {

inline std::optional<Datum> text_or_null(const char* text)
{
    return text != nullptr ? std::optional(CStringGetTextDatum(text)) : std::nullopt;
}

class ResultSet {
public:
    explicit ResultSet(FunctionCallInfo call)
        : info_(reinterpret_cast<ReturnSetInfo*>(call->resultinfo))
    {
        InitMaterializedSRF(call, 0);
    }

    void add(std::initializer_list<std::optional<Datum>> row) const
    {
        if (static_cast<int>(row.size()) != info_->setDesc->natts)
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("the extension's SQL does not match this library"),
                    errhint("Run ALTER EXTENSION ... UPDATE."));
        auto* values = allocate<Datum>(row.size());
        auto* nulls = allocate<bool>(row.size());
        for (std::size_t i = 0; const std::optional<Datum>& value : row) {
            values[i] = value.value_or(0);
            nulls[i++] = !value;
        }
        tuplestore_putvalues(info_->setResult, info_->setDesc, values, nulls);
    }

private:
    ReturnSetInfo* info_;
};

} // namespace tde::pg
