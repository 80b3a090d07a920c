// Stands before the server's B-tree callbacks, and sends each index to ours or to those.
#pragma once

#include "tdeoutput/indexes/sealed_index.hpp"

namespace tde::indexes {

// While the library is loaded.
void take_over_btrees();
// Once every preloaded library is in, since a later one may have undone that.
void confirm_takeover();

// If not, no index can be sealed, and no sealed one may be touched.
bool is_in_control();
// The error for that.
[[noreturn]] void refuse_without_control(Relation index);

// Null for a plain index of any kind. Valid while the index is open and not rebuilt.
SealedIndex* sealed_index_of(Relation index);

// For a build, which has just written the label.
SealedIndex& adopt_new_index(Relation index);

} // namespace tde::indexes
