// Every hook that holds for a whole process. docs/architecture.md says what each assumes, and lists
// the pointers that a stream replaces.
#pragma once

namespace tde {

// The launcher, shared memory, and the server's table of resource managers.
void install_startup_hooks();
// Commands, catalog changes and the ends of transactions.
void install_session_hooks();

} // namespace tde
