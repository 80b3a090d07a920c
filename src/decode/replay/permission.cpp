#include "tdeoutput/decode/replay/permission.hpp"

#include "tdeoutput/decode/replay/undecodable.hpp"
#include "tdeoutput/decode/settings.hpp"
#include "tdeoutput/pg/current_catalog.hpp"
#include "tdeoutput/pg/errors.hpp"

namespace tde::decode {
namespace {

// The last permission that was granted, until a role or the setting changes.
struct Grant {
    Oid user;
    uint64 setting_version;
};
std::optional<Grant> grant;

void watch_roles()
{
    static bool is_watching = false;
    if (std::exchange(is_watching, true))
        return;
    for (const int cache : {AUTHOID, AUTHMEMROLEMEM})
        CacheRegisterSyscacheCallback(cache, [](Datum, int, uint32) { grant.reset(); }, 0);
}

bool may_decrypt()
{
    if (*settings::decrypt_role == '\0' && !settings::decrypt_role_is_lost)
        return true;
    watch_roles();
    AcceptInvalidationMessages(); // a revocation must not wait for the end of a long transaction
    if (grant && grant->user == GetUserId() &&
        grant->setting_version == settings::decrypt_role_version)
        return true;

    // Set first, so that a change of roles during the look-up resets it.
    grant = Grant{InvalidOid, settings::decrypt_role_version};
    const bool is_allowed = pg::is_now_superuser_or_member(GetUserId(), settings::decrypt_role);
    if (is_allowed && grant)
        grant->user = GetUserId();
    return is_allowed;
}

void refuse(const RowChange& change)
{
    const char* role = settings::decrypt_role;
    const char* reason = psprintf(
        "Only superusers and members of role \"%s\", which tdeoutput.decrypt_role names, may.",
        role);
    const char* remedy = "Grant that role.";
    if (settings::decrypt_role_is_lost) {
        reason = "This session tried to set tdeoutput.decrypt_role.";
        remedy = "Connect without setting it.";
    } else if (!pg::role_exists_now(role)) {
        remedy = "There is no such role. Correct the setting, or create and grant it.";
    }
    const char* message =
        psprintf("role \"%s\" may not decrypt table \"%s\"", pg::current_role_name(GetUserId()),
                 pg::qualified_name(change.relation));
    stop_or_skip(change, {.sqlstate = ERRCODE_INSUFFICIENT_PRIVILEGE,
                          .message = message,
                          .cause = "the consumer may not decrypt it",
                          .detail = reason,
                          .remedy = remedy,
                          .is_permanent = false});
}

} // namespace

bool authorize(const RowChange& change)
{
    if (!may_decrypt()) [[unlikely]] {
        refuse(change);
        return false;
    }
    if (std::exchange(change.table.is_logged, true)) [[likely]]
        return true;

    Stream& stream = change.stream;
    bool is_first = false;
    pg::run_core("could not note a table",
                 [&] { is_first = stream.logged_tables.insert(change.table.oid).second; });
    if (is_first)
        ereport(LOG_SERVER_ONLY,
                errmsg("role \"%s\" began decrypting table \"%s\" through slot \"%s\"",
                       pg::current_role_name(GetUserId()), pg::qualified_name(change.relation),
                       NameStr(stream.context->slot->data.name)),
                errhidestmt(true), errhidecontext(true));
    return true;
}

} // namespace tde::decode
