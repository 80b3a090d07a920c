#include "tdeoutput/keys/forgetting.hpp"

#include "tdeoutput/keys/key_cache.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/preload.hpp"

extern "C" {
#include "storage/proc.h"
#include "storage/procsignal.h"
#include "storage/sinval.h"

TDE_SQL_FUNCTION(tde_heap_forget_keys);
}

namespace tde::keys {
namespace {

// The messages of this cache concern next to nobody else.
constexpr int messenger = AMOID;

std::atomic<bool>* flags = nullptr; // in the order of the server's processes

// Every version of every row: a process may hold the principal key of an open or a past rotation.
bool forget_principal_keys(Failure& failure)
{
    bool has_all = true;
    for (StoreReader reader(SnapshotAny); const auto rows = reader.next_page();)
        for (const StoreReader::Row& row : *rows)
            if (row.record)
                has_all &= attempt(failure, [&] { forget_principal_key(*row.record); });
    return has_all;
}

template <typename Use>
void for_each_process(const Use& use)
{
    for (int i = 0; i < MaxBackends; ++i) {
        const volatile PGPROC& process = ProcGlobal->allProcs[i];
        if (const int pid = process.pid; pid != 0 && process.databaseId == MyDatabaseId)
            use(i, pid);
    }
}

// Sent at once, not at commit, so a standby can do it too.
void rouse_processes()
{
    SharedInvalidationMessage message{};
    message.cc.id = messenger;
    message.cc.dbId = MyDatabaseId;
    SendSharedInvalidMessages(&message, 1);
    for_each_process([](int, int pid) { SendProcSignal(pid, PROCSIG_CATCHUP_INTERRUPT, -1); });
}

} // namespace

constexpr pg::SharedArea forgetting_area{
    .name = "tde_heap forgetting 1",
    .size = [] { return MaxBackends * sizeof *flags; },
    .adopt = [](void* memory) { flags = static_cast<decltype(flags)>(memory); },
    .initialize = nullptr};

void listen_for_forgetting(void (*heed)())
{
    if (forgetting_flag != nullptr || flags == nullptr)
        return;
    static void (*const listener)() = heed;
    CacheRegisterSyscacheCallback(messenger, [](Datum, int, uint32) { listener(); }, 0);
    Assert(MyProc - ProcGlobal->allProcs < MaxBackends);
    forgetting_flag = &flags[MyProc - ProcGlobal->allProcs];
}

} // namespace tde::keys

Datum tde_heap_forget_keys([[maybe_unused]] PG_FUNCTION_ARGS)
{
    using namespace tde::keys;
    tde::pg::require_preloaded();
    // In this order, whoever finds its flag raised must ask the provider.
    tde::Failure failure;
    const bool has_forgotten = forget_principal_keys(failure);
    pg_memory_barrier();
    for_each_process([](int index, int) { flags[index] = true; });
    rouse_processes();
    KeyCache::forget_if_told();
    if (!has_forgotten)
        tde::pg::raise(failure, "could not forget a principal key");
    PG_RETURN_VOID();
}
