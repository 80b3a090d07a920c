// The rows of pg_statistic and pg_statistic_ext_data, whatever they hold.
#pragma once

#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "catalog/pg_statistic.h"
#include "catalog/pg_statistic_ext_data.h"
}

namespace tde::statistics {

enum class Catalog : std::uint16_t {
    columns = StatisticRelationId,
    extended = StatisticExtDataRelationId,
};

inline constexpr std::array both_catalogs{Catalog::columns, Catalog::extended};

constexpr Oid oid_of(Catalog catalog)
{
    return static_cast<Oid>(catalog);
}

struct Row {
    Catalog catalog;
    HeapTuple tuple;

    // The table, index or statistics object that it describes.
    [[nodiscard]] Oid subject() const;
    // 0 for extended statistics.
    [[nodiscard]] AttrNumber column() const;
    [[nodiscard]] bool is_inherited() const;
    // Whose rows it was drawn from. InvalidOid if that is gone.
    [[nodiscard]] Oid table() const;
    [[nodiscard]] std::optional<Datum> field(int number) const;
};

// A row of pg_statistic has five of these.
struct Slot {
    int16 kind = 0;
    Oid operator_id = InvalidOid;
    Oid collation = InvalidOid;
    std::optional<Datum> numbers = std::nullopt;
    std::optional<Datum> values = std::nullopt;
};

// A row of pg_statistic, taken apart.
struct ColumnStatistics {
    static ColumnStatistics of(HeapTuple tuple);
    [[nodiscard]] Row row() const;
    // Replaces the slot of that kind, or takes a free one.
    void set(const Slot& slot);

    Oid relation = InvalidOid;
    AttrNumber column = InvalidAttrNumber;
    bool is_inherited = false;
    float4 null_fraction = 0;
    int32 width = 0;
    float4 distinct = 0;
    std::array<Slot, STATISTIC_NUM_SLOTS> slots{};
};

// A row of pg_statistic_ext_data, taken apart.
struct ExtendedStatistics {
    static ExtendedStatistics of(HeapTuple tuple);
    [[nodiscard]] Row row() const;

    Oid object = InvalidOid;
    bool is_inherited = false;
    std::optional<Datum> distinct = std::nullopt;
    std::optional<Datum> dependencies = std::nullopt;
    std::optional<Datum> common_values = std::nullopt;
    List* expressions = NIL; // tuples of pg_statistic, or null for one without statistics
};

// A copy, or nothing.
std::optional<Row> find_row(Catalog catalog, Oid subject, AttrNumber column, bool is_inherited);

// Copies of those of the table, its indexes and its statistics objects, as a list of Row.
List* rows_of(Relation table);

// Inserts the row, or replaces the one for the same subject. Later commands see that.
void store_row(Row row);

} // namespace tde::statistics
