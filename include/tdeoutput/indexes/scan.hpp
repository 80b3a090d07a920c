// The executor's scan of a sealed index drives a second one, which is nbtree's scan of the shadow.
#pragma once

#include "tdeoutput/indexes/sealed_index.hpp"

namespace tde::indexes {

IndexScanDesc begin_scan(SealedIndex& sealed, Relation index, int key_count);

// Every callback that takes such a scan.
void add_scanning(IndexAmRoutine& routine);

} // namespace tde::indexes
