// The two commands that the background work must know of.
#pragma once

namespace tde::workers {

void watch_commands();

} // namespace tde::workers
