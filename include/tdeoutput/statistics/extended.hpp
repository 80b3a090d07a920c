// Computes the statistics of an object of CREATE STATISTICS, with the server's routines.
#pragma once

#include "tdeoutput/statistics/columns.hpp"

namespace tde::statistics {

// The table's statistics objects, as a list of OIDs, need a sample of this size.
int sample_size_for(Relation table, const List* objects, const List* columns);

// `columns` are the VacAttrStats of those being analyzed. Nothing if the object needs others, or
// is turned off.
std::optional<ExtendedStatistics> compute_extended(Relation table, Oid object, const List* columns,
                                                   const Sample& sample);

} // namespace tde::statistics
