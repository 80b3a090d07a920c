// Adding entries to a sealed index, and vacuuming it.
#pragma once

#include "tdeoutput/indexes/sealed_index.hpp"

namespace tde::indexes {

struct Insertion {
    Relation index;
    Relation table;
    Datum* values;
    bool* nulls;
    ItemPointerData position;
};

// These three are the access method's callbacks.
bool insert_sealed(SealedIndex& sealed, const Insertion& insertion, IndexUniqueCheck check,
                   bool is_unchanged);
IndexBulkDeleteResult* delete_sealed(SealedIndex& sealed, IndexVacuumInfo info,
                                     IndexBulkDeleteResult* counts, IndexBulkDeleteCallback is_dead,
                                     void* state);
IndexBulkDeleteResult* clean_up_sealed(SealedIndex& sealed, IndexVacuumInfo info,
                                       IndexBulkDeleteResult* counts);

} // namespace tde::indexes
