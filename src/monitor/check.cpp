// Those findings of tdeoutput.check() that SQL cannot make.

#include "tdeoutput/audit/standby_keys.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/providers.hpp"
#include "tdeoutput/monitor/findings.hpp"
#include "tdeoutput/monitor/temporary_files.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/statistics/plain_past.hpp"

extern "C" {
#include "commands/extension.h"
#include "utils/array.h"

TDE_SQL_FUNCTION(tdeoutput_check_keys);
TDE_SQL_FUNCTION(tdeoutput_check_library);
TDE_SQL_FUNCTION(tdeoutput_is_locked);
}

namespace {

using namespace tde;
using monitor::Findings;

void check_preload(const Findings& findings)
{
    if (!pg::is_preloaded)
        findings.add(
            "not_preloaded", "tdeoutput",
            "Only slots with plugin tdeoutput decrypt rows. A subscription or Debezium on a "
            "pg_tde table can crash the server, and tde_heap does not work.",
            "Add tdeoutput to shared_preload_libraries, and restart the server.");
}

void check_principal_key(const Findings& findings, const KeyRecord& record)
{
    Failure failure;
    std::array<char, 1400> concern{};
    if (!attempt(failure, [&] {
            keys::examine_principal_key(record).copy(concern.data(), concern.size() - 1);
        }))
        findings.add("key_unavailable", "tde_heap", failure);
    else if (concern[0] != '\0')
        findings.add("key_at_risk", "tde_heap", concern.data(),
                     "Run tde_heap.set_principal_key() with a new name, in a sound provider.");
}

void check_standbys(const Findings& findings, const KeyRecord& principal)
{
    const std::string_view name = principal.principal_name();
    const char* key = pg::printable_path(pnstrdup(name.data(), name.size()));
    for (const audit::StandbyVerdict& standby : audit::ask_standbys(principal))
        if (standby.trouble)
            findings.add("standby_lacks_key", standby.name.data(),
                         psprintf("It cannot fetch principal key %s: %s.", key,
                                  pg::describe(*standby.trouble)),
                         "Do not promote it. Give it the keyring, or access to the key service. "
                         "tdeoutput.check() there has the details.");
        else if (!standby.has_answered)
            findings.add("standby_key_unknown", standby.name.data(),
                         psprintf("It has not said within %d seconds whether it has principal key "
                                  "%s.",
                                  audit::seconds_for_answers, key),
                         "Run tdeoutput.check() there. To answer, it must have replayed all WAL, "
                         "preload this release, and find a free worker and a free walsender.");
}

void check_tde_heap(const Findings& findings)
{
    if (!OidIsValid(keys::key_store_oid()))
        return;
    for (const ProviderKind* kind : provider_kinds())
        findings.check_secret_file(kind->secret_file());

    // A rotation rewraps all keys in one transaction, so one record speaks for all.
    const std::span<keys::StoredKey> keys = keys::read_unerased_keys();
    if (keys.empty())
        findings.add("no_principal_key", "tde_heap", "Encrypted tables cannot be created yet.",
                     "Run SELECT tde_heap.set_principal_key('main').");
    else
        check_principal_key(findings, keys.front().record);
    if (const auto principal = std::ranges::find_if(keys, keys::is_principal);
        principal != keys.end())
        check_standbys(findings, principal->record);
}

void check_old_statistics(const Findings& findings)
{
    if (statistics::catalogs_may_hold_values())
        findings.add("statistics_expose_columns", "pg_statistic",
                     "The files of pg_statistic and pg_statistic_ext_data may hold sample values "
                     "from before a table's conversion, or from release 1.0.",
                     "Run SELECT tde_heap.scrub_statistics().");
}

// See policy/filtered_copies.hpp.
void check_pglogical(const Findings& findings, std::span<const Oid> other_tables)
{
    if (!OidIsValid(get_extension_oid("pglogical", true)))
        return;
    const Oid members =
        get_relname_relid("replication_set_table", get_namespace_oid("pglogical", true));
    const AttrNumber table_column = get_attnum(members, "set_reloid");
    const AttrNumber filter_column = get_attnum(members, "set_row_filter");
    if (table_column == InvalidAttrNumber || filter_column == InvalidAttrNumber)
        return;

    List* filtered = NIL;
    Relation catalog = table_open(members, AccessShareLock);
    SysScanDesc scan =
        systable_beginscan(catalog, InvalidOid, false, GetActiveSnapshot(), 0, nullptr);
    while (HeapTuple row = systable_getnext(scan)) {
        TupleDesc columns = RelationGetDescr(catalog);
        bool is_null = false;
        const Oid table = DatumGetObjectId(heap_getattr(row, table_column, columns, &is_null));
        if (!heap_attisnull(row, filter_column, columns))
            filtered = list_append_unique_oid(filtered, table);
    }
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);

    const ListCell* cell = nullptr;
    foreach (cell, filtered)
        if (const Oid table = lfirst_oid(cell);
            keys::is_tde_heap_table(table) || std::ranges::count(other_tables, table) > 0)
            findings.add("pglogical_row_filter",
                         DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(table))),
                         "With a row filter, pglogical cannot make its first copy of an encrypted "
                         "table. Under release 1.0 it copied nothing, and reported success.",
                         "Add the table to its replication sets without a row filter, or use a "
                         "publication with WHERE. Then copy it again.");
}

} // namespace

// The locks of a failed primary last on its standby until the promotion, which may be waiting for
// this. So it reads no table but the key store.
Datum tdeoutput_check_keys(PG_FUNCTION_ARGS)
{
    const Findings findings(fcinfo);
    check_preload(findings);
    check_tde_heap(findings);
    PG_RETURN_VOID();
}

Datum tdeoutput_check_library(PG_FUNCTION_ARGS)
{
    const Findings findings(fcinfo);
    ArrayType* array = PG_GETARG_ARRAYTYPE_P(0);
    if (array_contains_nulls(array))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("a table cannot be null"));
    const std::span other_tables(reinterpret_cast<const Oid*>(ARR_DATA_PTR(array)),
                                 ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)));
    check_preload(findings);
    check_tde_heap(findings);
    check_old_statistics(findings);
    monitor::check_temporary_files(findings, other_tables);
    for (const monitor::TableCheck check : monitor::table_checks())
        check(findings, other_tables);
    check_pglogical(findings, other_tables);
    PG_RETURN_VOID();
}

// check() looks before it opens a relation, so as not to wait for long DDL.
Datum tdeoutput_is_locked(PG_FUNCTION_ARGS)
{
    const bool is_free = ConditionalLockRelationOid(PG_GETARG_OID(0), AccessShareLock);
    if (is_free)
        UnlockRelationOid(PG_GETARG_OID(0), AccessShareLock);
    PG_RETURN_BOOL(!is_free);
}
