// The SQL functions behind the views of the history of keys, and of coverage.

#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/pg/result_set.hpp"

extern "C" {
#include "mb/pg_wchar.h"

TDE_SQL_FUNCTION(tde_heap_begin_history);
TDE_SQL_FUNCTION(tde_heap_recorded_events);
TDE_SQL_FUNCTION(tde_heap_statistics_keys);
}

using namespace tde;

// For the script that adds the history to a database.
Datum tde_heap_begin_history([[maybe_unused]] PG_FUNCTION_ARGS)
{
    if (const std::span<keys::StoredKey> keys = keys::read_unerased_keys(); !keys.empty())
        keys::record_principal_key(keys::PrincipalEvent::found, keys.front().record.provider(),
                                   keys.front().record.principal_name());
    PG_RETURN_VOID();
}

// No query can read the materialized view, which stays unpopulated as the key store does.
Datum tde_heap_recorded_events(PG_FUNCTION_ARGS)
{
    InitMaterializedSRF(fcinfo, 0);
    const auto* result = reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo);
    const Oid oid = keys::history_oid();
    if (!OidIsValid(oid))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the extension's SQL does not match this library"),
                errhint("Run ALTER EXTENSION ... UPDATE."));
    Relation history = table_open(oid, AccessShareLock);
    SysScanDesc scan =
        systable_beginscan(history, InvalidOid, false, GetActiveSnapshot(), 0, nullptr);
    while (HeapTuple row = systable_getnext(scan))
        tuplestore_puttuple(result->setResult, row);
    systable_endscan(scan);
    table_close(history, AccessShareLock);
    PG_RETURN_VOID();
}

Datum tde_heap_statistics_keys(PG_FUNCTION_ARGS)
{
    const pg::ResultSet result(fcinfo);
    for (const keys::StoredKey& key : keys::read_unerased_keys()) {
        const KeyRecord& record = key.record;
        if (record.owner().kind != KeyOwner::Kind::statistics ||
            record.status().state == KeyState::retired)
            continue;
        const char* name = pnstrdup(record.principal_name().data(), record.principal_name().size());
        result.add(
            {CStringGetTextDatum(keys::key_id_as_text(record.id())),
             ObjectIdGetDatum(record.storage().file_number),
             CStringGetTextDatum(pg_any_to_server(name, static_cast<int>(strlen(name)), PG_UTF8))});
    }
    PG_RETURN_VOID();
}
