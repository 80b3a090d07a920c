// The arguments of pg_restore_attribute_stats(), which are pairs of a name and a value.
#pragma once

#include "tdeoutput/statistics/catalog_rows.hpp"

namespace tde::statistics {

class NamedArguments {
public:
    explicit NamedArguments(FunctionCallInfo call);

    // As the server reads them: the last of that name and type that is not NULL.
    [[nodiscard]] std::optional<Datum> find(const char* name, Oid type) const;
    // Null if there is none.
    [[nodiscard]] const char* find_text(const char* name) const;
    // Whether the value at that place, counted from 0, has that name.
    [[nodiscard]] bool is_named(int place, const char* name) const;

private:
    int count_ = 0;
    Datum* values_ = nullptr;
    Oid* types_ = nullptr;
    bool* nulls_ = nullptr;
};

// Those that hold a column's values, with their frequencies.
class GivenValues {
public:
    explicit GivenValues(FunctionCallInfo call) : call_(call), arguments_(call) {}

    [[nodiscard]] bool is_empty() const;
    // A copy of the call in which they are NULL.
    [[nodiscard]] FunctionCallInfo call_without_values() const;
    // False, after a warning, if some are not valid for the column.
    bool add_to(ColumnStatistics& statistics) const;

private:
    FunctionCallInfo call_;
    NamedArguments arguments_;
};

} // namespace tde::statistics
