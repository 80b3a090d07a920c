// Has a data type's own routines compute the statistics of a column or an expression. All is
// allocated in the current memory context.
#pragma once

#include "tdeoutput/statistics/catalog_rows.hpp"
#include "tdeoutput/statistics/sample.hpp"

namespace tde::statistics {

// Null if it gets no statistics. `expression` is for a column of an index.
VacAttrStats* prepare_column(Relation relation, AttrNumber column, Node* expression = nullptr);
VacAttrStats* prepare_expression(Node* expression, int target);

// As set with ALTER ... SET STATISTICS, in that row of a catalog cache. Negative for the default.
int target_in(int cache, HeapTuple row, AttrNumber field);
int target_of(Oid relation, AttrNumber column);

struct Values {
    Datum* values;
    bool* nulls;
    int count;
};

Values values_of(Relation table, AttrNumber column, std::span<HeapTuple> rows);
Values evaluate(Relation table, Node* expression, std::span<HeapTuple> rows);
std::span<HeapTuple> rows_that_pass(Relation table, List* predicate, std::span<HeapTuple> rows);

// Without a subject. Nothing if the type's routine found nothing to say.
std::optional<ColumnStatistics> compute(VacAttrStats& column, Values values, double total_rows);

} // namespace tde::statistics
