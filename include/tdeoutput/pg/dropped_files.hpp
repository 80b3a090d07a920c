#pragma once

#include "tdeoutput/pg/compat.hpp"

extern "C" {
#include "catalog/storage.h"
}

namespace tde::pg {

// The owner of a file that is not temporary.
inline constexpr int no_backend = -1;

enum class Ending : std::uint8_t { commit, rollback };

// The files that the current (sub)transaction's commit or rollback unlinks, temporary ones apart.
inline std::span<Locator> files_dropped_by(Ending ending)
{
    Locator* files = nullptr;
    const auto count =
        static_cast<std::size_t>(smgrGetPendingDeletes(ending == Ending::commit, &files));
    return {files, count};
}

} // namespace tde::pg
