#pragma once

#include "tdeoutput/jobs/job.hpp"

namespace tde::keys {

// Renews the Vault token, on standbys too, and however long the server is idle.
extern const jobs::Chore token_chore;

} // namespace tde::keys
