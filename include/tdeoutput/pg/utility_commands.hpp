#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "catalog/objectaccess.h"
#include "commands/extension.h"
#include "tcop/utility.h"
#include "utils/guc.h"
}

namespace tde::pg {

// Carries out a utility command, for a wrapper that stands around it.
class RunCommand {
public:
    template <typename Run>
    explicit RunCommand(const Run* run)
        : run_(run), call_([](const void* target) { (*static_cast<const Run*>(target))(); })
    {
    }

    void operator()() const { call_(run_); }

private:
    const void* run_;
    void (*call_)(const void*);
};

using CommandWrapper = void (*)(Node* statement, RunCommand run);

// Known by the settings with which every dump begins.
inline bool is_restoring_dump()
{
    return !check_function_bodies && *namespace_search_path == '\0' && !creating_extension;
}

} // namespace tde::pg
