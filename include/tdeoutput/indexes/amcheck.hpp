// amcheck calls nbtree on the index itself, past the access method. For the length of such a call,
// a sealed index wears its shadow's disguise.
#pragma once

#include "tdeoutput/pg/btree.hpp"

namespace tde::indexes {

bool is_btree_check(Oid function);
// Before each call of a function for which that is true.
void wrap_btree_check(FmgrInfo* function);

// Without the preload, amcheck's first call may be what loads us, too late for the above.
void refuse_unwrapped_check();

enum class Comparison : std::uint8_t { none, with_table };

// bt_index_check(), whether or not the database has the extension. It warns, once, if the server
// lacks the library.
void run_amcheck(Relation index, Comparison comparison);

struct RowRecipient {
    IndexBuildCallback callback;
    void* state;
};

// If the index is being compared with its table, one that seals each row's values first.
std::optional<RowRecipient> sealing_for_check(Relation table, Relation index, RowRecipient checker);

} // namespace tde::indexes
