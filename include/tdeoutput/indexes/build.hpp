// Building a sealed index. The values are sorted in the clear, in memory, and sealed on their way
// to the pages, so that each is encrypted once and none decrypted.
#pragma once

#include "tdeoutput/pg/btree.hpp"

namespace tde::indexes {

IndexBuildResult* build_sealed(Relation table, Relation index, IndexInfo* info);
void build_sealed_init_fork(Relation index);

// Whether that is the one to which build_sealed() has the table send its rows.
bool is_sealing_callback(IndexBuildCallback callback);

} // namespace tde::indexes
