// tde_heap.encrypt(), decrypt(), their kin, and what is behind conversion_progress.

#include "tdeoutput/conversion/queue.hpp"
#include "tdeoutput/conversion/status.hpp"
#include "tdeoutput/jobs/requests.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/principal_key.hpp"
#include "tdeoutput/keys/relation_keys.hpp"
#include "tdeoutput/pg/catalog.hpp"
#include "tdeoutput/pg/own_table.hpp"
#include "tdeoutput/pg/preload.hpp"
#include "tdeoutput/pg/result_set.hpp"
#include "tdeoutput/policy/parent_marks.hpp"
#include "tdeoutput/rekeying/errors.hpp"

extern "C" {
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "tcop/utility.h"

TDE_SQL_FUNCTION(tde_heap_encrypt);
TDE_SQL_FUNCTION(tde_heap_decrypt);
TDE_SQL_FUNCTION(tde_heap_encrypt_all);
TDE_SQL_FUNCTION(tde_heap_decrypt_all);
TDE_SQL_FUNCTION(tde_heap_cancel_conversion);
TDE_SQL_FUNCTION(tde_heap_conversions);
}

namespace {

using namespace tde;
using namespace tde::conversion;

// The queue, locked, as it was before this call.
class Queue {
public:
    Queue()
    {
        pg::require_preloaded();
        PreventCommandIfReadOnly("a conversion request");
        lock_queue();
        requests_ = read_requests();
        std::ranges::sort(requests_, {}, &Request::table);
        jobs::request_worker_after(jobs::Outcome::any);
        ForceSyncCommit();
    }

    [[nodiscard]] const Request* find(Oid table) const
    {
        const auto found = std::ranges::equal_range(requests_, table, {}, &Request::table);
        return found.empty() ? nullptr : &found.front();
    }

    // True if the table has yet to be converted.
    [[nodiscard]] bool ask(Oid table, Target target) const
    {
        const Request request{
            table, target,
            strcmp(GetConfigOption("tde_heap.allow_plain_indexes", false, false), "on") == 0,
            GetSessionUserId()};
        const Request* earlier = find(table);
        if (earlier != nullptr)
            remove_request(*earlier);
        if (earlier != nullptr || !is_met(request))
            add_request(request);
        return !is_met(request);
    }

private:
    std::span<Request> requests_;
};

// The table with its partitions or children, less those that have no rows here. None stays locked,
// since there may be more than the server has locks for.
List* members_of(Oid root)
{
    table_close(pg::open_own_table(root, AccessShareLock), AccessShareLock);
    const List* family = find_all_inheritors(root, NoLock, nullptr);
    List* members = NIL;
    for (int i = 0; i < list_length(family); ++i) {
        const Oid table = list_nth_oid(family, i);
        const std::optional<FormData_pg_class> row = pg::class_row(table);
        if (row && row->relkind != RELKIND_PARTITIONED_TABLE &&
            (table == root ||
             (pg::has_own_rows(*row) && row->relpersistence != RELPERSISTENCE_TEMP)))
            members = lappend_oid(members, table);
    }
    return members;
}

// Extensions read and write their own tables with heap's routines, so those are left plain.
List* tables_in(Oid schema, Target target)
{
    List* tables = NIL;
    pg::any_relation({}, [&](const FormData_pg_class& row) {
        if (pg::has_own_rows(row) && row.oid >= FirstNormalObjectId &&
            !OidIsValid(row.relrewrite) && row.relpersistence != RELPERSISTENCE_TEMP &&
            (!OidIsValid(schema) || row.relnamespace == schema) &&
            (row.relam == HEAP_TABLE_AM_OID || keys::is_tde_heap(row.relam)) &&
            (target == Target::plain ? !is_own_relation(row.oid)
                                     : !getExtensionOfObject(RelationRelationId, row.oid)))
            tables = lappend_oid(tables, row.oid);
        return false;
    });
    list_sort(tables, list_oid_cmp);
    return tables;
}

// So that the caller hears of its lack, not the converter.
void require_principal_key()
{
    Relation store = keys::open_key_store(keys::lock_to_add_keys);
    if (std::ranges::none_of(keys::read_principal_and_keys_of(store, {}), keys::is_principal))
        keys::adopt_initial_principal_key(store);
    table_close(store, NoLock);
}

List* partitioned_tables_in(Oid schema)
{
    List* tables = NIL;
    pg::any_relation({}, [&](const FormData_pg_class& row) {
        if (row.relkind == RELKIND_PARTITIONED_TABLE && row.relpersistence != RELPERSISTENCE_TEMP &&
            (!OidIsValid(schema) || row.relnamespace == schema) &&
            !getExtensionOfObject(RelationRelationId, row.oid))
            tables = lappend_oid(tables, row.oid);
        return false;
    });
    return tables;
}

// No dependency on heap is ever recorded, so none is left over.
void stop_naming_heap(Oid parent)
{
    Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
    HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(parent));
    if (tuple == nullptr)
        elog(ERROR, "cache lookup failed for relation %u", parent);
    if (Oid& method = reinterpret_cast<Form_pg_class>(GETSTRUCT(tuple))->relam;
        method == HEAP_TABLE_AM_OID) {
        method = InvalidOid;
        CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
    }
    table_close(catalog, RowExclusiveLock);
}

// A new partition follows its siblings, unless it has none or its parent names a method.
void encrypt_later_partitions_of(const List* tables)
{
    PreventCommandIfReadOnly("a conversion request");
    for (int i = 0; i < list_length(tables); ++i) {
        const Oid oid = list_nth_oid(tables, i);
        const std::optional<FormData_pg_class> row = pg::class_row(oid);
        if (!row || row->relkind != RELKIND_PARTITIONED_TABLE ||
            (row->relam != HEAP_TABLE_AM_OID && members_of(oid) != NIL))
            continue;
        table_close(pg::open_own_table(oid, ShareUpdateExclusiveLock), NoLock);
        stop_naming_heap(oid);
        policy::mark_parent(oid);
        CommandCounterIncrement();
    }
}

// Returns the number of tables that have yet to be converted.
int64 ask_for(const List* tables, Target target)
{
    const Queue queue;
    int64 count = 0;
    for (int i = 0; i < list_length(tables); ++i) {
        const Oid oid = list_nth_oid(tables, i);
        Relation table = pg::open_own_table(oid, AccessShareLock);
        check_convertible(table, target);
        table_close(table, AccessShareLock);
        count += queue.ask(oid, target) ? 1 : 0;
    }
    if (count > 0 && target == Target::encrypted)
        require_principal_key();
    return count;
}

Datum ask_for_all(FunctionCallInfo fcinfo, Target target)
{
    const Oid schema = PG_NARGS() > 0 ? PG_GETARG_OID(0) : InvalidOid;
    if (PG_NARGS() > 0 && get_namespace_name(schema) == nullptr)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
                errmsg("schema with OID %u does not exist", schema));
    if (target == Target::encrypted)
        encrypt_later_partitions_of(partitioned_tables_in(schema));
    PG_RETURN_INT64(ask_for(tables_in(schema, target), target));
}

bool is_at(const Status& status, Oid table)
{
    return status.database == MyDatabaseId && status.table == table;
}

} // namespace

Datum tde_heap_encrypt(PG_FUNCTION_ARGS)
{
    const List* members = members_of(PG_GETARG_OID(0));
    encrypt_later_partitions_of(find_all_inheritors(PG_GETARG_OID(0), NoLock, nullptr));
    ask_for(members, Target::encrypted);
    PG_RETURN_VOID();
}

Datum tde_heap_decrypt(PG_FUNCTION_ARGS)
{
    ask_for(members_of(PG_GETARG_OID(0)), Target::plain);
    PG_RETURN_VOID();
}

Datum tde_heap_encrypt_all(PG_FUNCTION_ARGS)
{
    return ask_for_all(fcinfo, Target::encrypted);
}

Datum tde_heap_decrypt_all(PG_FUNCTION_ARGS)
{
    return ask_for_all(fcinfo, Target::plain);
}

Datum tde_heap_cancel_conversion(PG_FUNCTION_ARGS)
{
    const List* tables = members_of(PG_GETARG_OID(0));
    const Queue queue;
    bool has_cancelled = false;
    for (int i = 0; i < list_length(tables); ++i) {
        const Oid table = list_nth_oid(tables, i);
        const Request* request = queue.find(table);
        if (request == nullptr || is_met(*request))
            continue;
        table_close(pg::open_own_table(table, AccessShareLock), AccessShareLock);
        std::ignore = queue.ask(table, state_of(table));
        has_cancelled = true;
        // A build does not look at the queue.
        if (const Status status = read_status();
            is_at(status, table) && status.phase == Phase::building_indexes)
            kill(status.pid, SIGINT);
    }
    PG_RETURN_BOOL(has_cancelled);
}

Datum tde_heap_conversions(PG_FUNCTION_ARGS)
{
    const pg::ResultSet result(fcinfo);
    const Status status = read_status();
    for (const Request& request : read_requests()) {
        const bool is_under_way = is_at(status, request.table) && !is_met(request);
        const char* idle_phase = is_met(request) ? "tidying up" : "queued";
        const auto blocks = [&](BlockNumber count) {
            return is_under_way ? std::optional(Int64GetDatum(count)) : std::nullopt;
        };
        result.add({ObjectIdGetDatum(request.table),
                    pg::text_or_null(request.target == Target::encrypted ? "encrypted" : "plain"),
                    pg::text_or_null(is_under_way ? name_of(status.phase) : idle_phase),
                    blocks(status.blocks_done), blocks(status.blocks_total),
                    pg::text_or_null(rekeying::last_error_of(request.table))});
    }
    PG_RETURN_VOID();
}
