// Files with an encrypted table's values in the clear: its plain indexes, and the heap that it was
// converted from. When a transaction's end would unlink one, it goes to the trash instead.
#pragma once

#include "tdeoutput/pg/compat.hpp"

namespace tde::heap {

void watch_dropped_files(XactEvent event);
void watch_files_of_rolled_back_savepoint();
// Between the release of buffer pins and the unlinking.
void trash_dropped_files();

// For a file of this transaction, since no catalog can be read at a rollback.
void note_plaintext_file(const pg::FileId& file);

} // namespace tde::heap
