// The SQL functions that list and guard keys.

#include "tdeoutput/horizon/own_horizon.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/guard.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/keys/retirement.hpp"
#include "tdeoutput/pg/result_set.hpp"

extern "C" {
#include "commands/event_trigger.h"
#include "mb/pg_wchar.h"
#include "tcop/utility.h"

TDE_SQL_FUNCTION(tde_heap_stored_keys);
TDE_SQL_FUNCTION(tde_heap_refuse_refresh);
TDE_SQL_FUNCTION(tde_heap_guard_refresh);
}

using namespace tde;

namespace {

const char* name_of(KeyState state)
{
    switch (state) {
    case KeyState::queued:
        return "queued";
    case KeyState::superseded:
        return "superseded";
    default:
        return "active";
    }
}

// Null if the next worker will erase it.
const char* holders_of_retired(const KeyRecord& record)
{
    const char* slots = horizon::name_slots_before(MyDatabaseId, keys::needed_until(record));
    if (slots == nullptr && jobs::lacks_workers())
        return "nothing, but no background worker is free to erase it";
    return slots;
}

} // namespace

Datum tde_heap_stored_keys(PG_FUNCTION_ARGS)
{
    const pg::ResultSet result(fcinfo);
    Snapshot snapshot = GetActiveSnapshot();
    const auto inventory =
        horizon::sparing_catalogs([&] { return keys::Inventory::take(snapshot); });
    for (const keys::StoredKey& key : inventory.keys()) {
        const KeyRecord& record = key.record;
        if (record.owner().kind != KeyOwner::Kind::table_file)
            continue;
        const Oid table = inventory.table_of(record);
        const bool is_retired = !OidIsValid(table);
        const char* name = pnstrdup(record.principal_name().data(), record.principal_name().size());
        result.add(
            {CStringGetTextDatum(keys::key_id_as_text(record.id())),
             is_retired ? std::nullopt : std::optional(ObjectIdGetDatum(table)),
             CStringGetTextDatum(is_retired ? "retired" : name_of(record.status().state)),
             pg::text_or_null(is_retired ? holders_of_retired(record) : "table"),
             CStringGetTextDatum(pg_any_to_server(name, static_cast<int>(strlen(name)), PG_UTF8)),
             CStringGetTextDatum(keys::name_of(record.provider()))});
    }
    PG_RETURN_VOID();
}

// The key store's defining query. Unlike the library's guard, it works without the preload.
Datum tde_heap_refuse_refresh([[maybe_unused]] PG_FUNCTION_ARGS)
{
    ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("cannot refresh tde_heap.key_store"),
            errdetail("It holds the keys of this database's encrypted tables."));
    pg_unreachable();
}

// An event trigger, because REFRESH ... WITH NO DATA does not run that query.
Datum tde_heap_guard_refresh(PG_FUNCTION_ARGS)
{
    if (CALLED_AS_EVENT_TRIGGER(fcinfo) &&
        keys::refreshes_store(reinterpret_cast<EventTriggerData*>(fcinfo->context)->parsetree))
        return tde_heap_refuse_refresh(fcinfo);
    PG_RETURN_VOID();
}
