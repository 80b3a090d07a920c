// A sealed index says so in its own file, so the fact goes wherever the file goes. To nbtree the
// label is a deleted page that can never be used again. The next block is such a page too, so that
// no one damaged page can make a sealed index pass for a plain one.
#pragma once

#include "tdeoutput/core/formats/index_label.hpp"
#include "tdeoutput/pg/btree.hpp"

namespace tde::indexes {

inline constexpr BlockNumber label_block = 1;
inline constexpr BlockNumber label_block_count = 2;

// Not so for another session's temporary index, or an unlogged one on a standby.
bool has_readable_file(Relation index);

// Any kind of index. A damaged label counts.
bool has_label(Relation index);
// For a file that may have lost its relation. False in case of doubt.
bool has_label(const pg::Locator& file, bool is_permanent);

IndexLabel read_label(Relation index);

// Into a fork that has only its metapage.
void write_first_label(Relation index, ForkNumber fork);

// These are logged, and do not roll back.
void add_key_to_label(Relation index, KeyId key);
void save_progress(Relation index, const ResealingProgress& progress);
void leave_only_key(Relation index, KeyId key);

} // namespace tde::indexes
