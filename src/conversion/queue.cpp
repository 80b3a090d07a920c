#include "tdeoutput/conversion/queue.hpp"

#include "tdeoutput/indexes/plain_indexes.hpp"
#include "tdeoutput/keys/encrypted_tables.hpp"
#include "tdeoutput/keys/history.hpp"
#include "tdeoutput/keys/own_relations.hpp"
#include "tdeoutput/pg/errors.hpp"
#include "tdeoutput/pg/origins.hpp"
#include "tdeoutput/policy/requirement.hpp"

extern "C" {
#include "catalog/pg_am.h"
#include "commands/defrem.h"
#include "utils/timestamp.h"
}

namespace tde::conversion {
namespace {

constexpr int column_count = 6;

Oid require_queue()
{
    const Oid queue = queue_oid();
    if (!OidIsValid(queue))
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("tde_heap.conversion_queue is missing"));
    return queue;
}

Request parse_row(HeapTuple tuple, TupleDesc descriptor)
{
    std::array<Datum, column_count> values{};
    std::array<bool, column_count> nulls{};
    heap_deform_tuple(tuple, descriptor, values.data(), nulls.data());
    return {.table = DatumGetObjectId(values[0]),
            .target = DatumGetBool(values[1]) ? Target::encrypted : Target::plain,
            .allows_plain_indexes = DatumGetBool(values[2]),
            .asked_by = DatumGetObjectId(values[5]),
            .failures = DatumGetInt32(values[3]),
            .retry_at = DatumGetTimestampTz(values[4]),
            .position = tuple->t_self};
}

// Null if there is none.
const char* obstacle_to_converting(Relation table)
{
    const FormData_pg_class& row = *table->rd_rel;
    if (!pg::has_own_rows(row))
        return "Only tables and materialized views hold rows.";
    if (IsSystemRelation(table) || row.oid < FirstNormalObjectId || is_own_relation(row.oid))
        return "It belongs to the system.";
    if (row.relpersistence == RELPERSISTENCE_TEMP)
        return "It is temporary. Use ALTER TABLE ... SET ACCESS METHOD.";
    if (RelationIsUsedAsCatalogTable(table))
        return "Logical decoding uses it as a catalog.";
    if (row.relam != HEAP_TABLE_AM_OID && !keys::is_tde_heap(row.relam))
        return psprintf("Its access method is %s. Use ALTER TABLE ... SET ACCESS METHOD.",
                        get_am_name(row.relam));
    return nullptr;
}

} // namespace

Oid queue_oid()
{
    return keys::own_relation("conversion_queue");
}

bool is_own_relation(Oid relation)
{
    return relation == keys::key_store_oid() || relation == keys::history_oid() ||
           relation == queue_oid();
}

void lock_queue()
{
    const Oid queue = require_queue();
    LockRelationOid(queue, RowExclusiveLock);
    LockDatabaseObject(RelationRelationId, queue, 1, ExclusiveLock);
}

std::span<Request> read_requests(Oid table)
{
    Relation queue = table_open(require_queue(), AccessShareLock);
    ScanKeyData key;
    ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table));
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    SysScanDesc scan =
        systable_beginscan(queue, InvalidOid, false, snapshot, OidIsValid(table) ? 1 : 0, &key);
    StringInfoData found;
    initStringInfo(&found);
    while (HeapTuple tuple = systable_getnext(scan)) {
        const Request request = parse_row(tuple, RelationGetDescr(queue));
        appendBinaryStringInfo(&found, reinterpret_cast<const char*>(&request), sizeof request);
    }
    systable_endscan(scan);
    UnregisterSnapshot(snapshot);
    table_close(queue, AccessShareLock);
    return {reinterpret_cast<Request*>(found.data), found.len / sizeof(Request)};
}

void add_request(const Request& request)
{
    Relation queue = table_open(require_queue(), RowExclusiveLock);
    std::array<Datum, column_count> values{ObjectIdGetDatum(request.table),
                                           BoolGetDatum(request.target == Target::encrypted),
                                           BoolGetDatum(request.allows_plain_indexes),
                                           Int32GetDatum(request.failures),
                                           TimestampTzGetDatum(request.retry_at),
                                           ObjectIdGetDatum(request.asked_by)};
    std::array<bool, column_count> nulls{};
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(queue), values.data(), nulls.data());
    pg::write_with_origin(pg::conversion_origin, [&] {
        heap_insert(queue, tuple, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, nullptr);
    });
    table_close(queue, NoLock);
    CommandCounterIncrement();
}

void remove_request(const Request& request)
{
    Relation queue = table_open(require_queue(), RowExclusiveLock);
    ItemPointerData position = request.position;
    pg::write_with_origin(pg::conversion_origin, [&] { simple_heap_delete(queue, &position); });
    table_close(queue, NoLock);
    CommandCounterIncrement();
}

Target state_of(Oid table)
{
    return keys::is_tde_heap_table(table) ? Target::encrypted : Target::plain;
}

bool is_met(const Request& request)
{
    return !pg::class_row(request.table) || state_of(request.table) == request.target;
}

bool any_awaits_encryption(const List* tables)
{
    return OidIsValid(queue_oid()) &&
           std::ranges::any_of(read_requests(), [&](const Request& request) {
               return request.target == Target::encrypted && list_member_oid(tables, request.table);
           });
}

void check_convertible(Relation table, Target target)
{
    const bool encrypts = target == Target::encrypted;
    if (const char* obstacle = obstacle_to_converting(table))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("cannot convert \"%s\"", pg::qualified_name(table)),
                errdetail("%s", obstacle));
    if (state_of(RelationGetRelid(table)) == target)
        return;
    if (encrypts)
        indexes::refuse_plain_indexes_of(RelationGetRelid(table));
    else if (policy::is_encryption_required())
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("cannot decrypt table \"%s\"", pg::qualified_name(table)),
                errdetail("tde_heap.require_encryption is on."));
}

} // namespace tde::conversion
