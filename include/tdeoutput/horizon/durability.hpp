// For a step outside the database that cannot be undone, and is right only if all commits so far
// outlast a crash and a failover.
#pragma once

namespace tde::horizon {

// Flushes WAL, and waits some seconds for the standbys to have it on disk, which a promotion
// replays. Returns null, or a standby or physical slot that lacks it, as words that begin a
// sentence.
const char* spread_commits();

} // namespace tde::horizon
