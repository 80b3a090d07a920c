#include "tdeoutput/keys/token_chore.hpp"

#include "tdeoutput/core/providers/vault_renewal.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/memory.hpp"

namespace tde::keys {
namespace {

vault::TokenRenewal* renewal = nullptr;

jobs::ChoreProgress renew_token(TimestampTz now)
{
    if (renewal == nullptr)
        renewal = pg::make_owned<vault::TokenRenewal>(TopMemoryContext);
    Failure complaint{};
    attempt(complaint,
            [&] { complaint.set(Cause::service_refused, renewal->step(service_access().limits)); });
    if (complaint.detail[0] != '\0')
        ereport(WARNING, errmsg("the Vault token could not be renewed in full"),
                errdetail("%s", complaint.detail.data()),
                errhint("Once it expires, a restart locks the databases that need it. Put a "
                        "periodic token in tde_heap.vault_token_file."));
    return {.resume_at = renewal->is_calling() ? now + USECS_PER_SEC / 50 : 0};
}

} // namespace

constexpr jobs::Chore token_chore{renew_token};

} // namespace tde::keys
