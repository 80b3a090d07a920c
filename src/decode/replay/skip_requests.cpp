#include "tdeoutput/decode/replay/skip_requests.hpp"

#include "tdeoutput/pg/no_wait_scan.hpp"

extern "C" {
#include "access/xlogrecovery.h"
#include "storage/fd.h"
#include "utils/pg_lsn.h"

TDE_SQL_FUNCTION(tdeoutput_skip_undecodable);
TDE_SQL_FUNCTION(tdeoutput_cancel_skip);
}

namespace tde::decode {
namespace {

constexpr std::string_view name_prefix = "tdeoutput_skip_";

struct Request {
    Oid table; // InvalidOid for any
    XLogRecPtr up_to;
    TransactionId xid; // if valid, all of it and nothing else, provided that it began by `up_to`
};

const char* directory_of(const char* slot)
{
    return psprintf("pg_replslot/%s", slot);
}

const char* path_of(const char* slot, Request request)
{
    return psprintf("%s/%s%u_" UINT64_FORMAT "_%u", directory_of(slot), name_prefix.data(),
                    request.table, request.up_to, request.xid);
}

template <typename Use>
void for_each_request(const char* slot, const Use& use)
{
    const char* path = directory_of(slot);
    DIR* directory = AllocateDir(path);
    while (const dirent* entry = ReadDir(directory, path)) {
        if (!std::string_view(entry->d_name).starts_with(name_prefix))
            continue;
        char* rest = nullptr;
        const auto table = static_cast<Oid>(strtoul(entry->d_name + name_prefix.size(), &rest, 10));
        const XLogRecPtr up_to = *rest == '_' ? strtou64(rest + 1, &rest, 10) : InvalidXLogRecPtr;
        if (*rest == '_')
            use(Request{table, up_to, static_cast<TransactionId>(strtoul(rest + 1, nullptr, 10))});
    }
    FreeDir(directory);
}

void store_request(const char* slot, Request request)
{
    const char* path = path_of(slot, request);
    const int file = OpenTransientFile(path, O_WRONLY | O_CREAT);
    if (file < 0 || CloseTransientFile(file) != 0)
        ereport(ERROR, errcode_for_file_access(), errmsg("could not create file \"%s\": %m", path));
    fsync_fname(path, false);
    fsync_fname(directory_of(slot), true);
}

// Returns how many of them the slot had yet to pass.
int remove_requests_before(const ReplicationSlotPersistentData& slot, XLogRecPtr limit)
{
    int pending = 0;
    for_each_request(NameStr(slot.name), [&](Request request) {
        if (request.up_to >= limit)
            return;
        durable_unlink(path_of(NameStr(slot.name), request), ERROR);
        pending += request.up_to >= slot.restart_lsn ? 1 : 0;
    });
    return pending;
}

// Until release_slot, it cannot be dropped. It may well be active.
ReplicationSlotPersistentData hold_slot(FunctionCallInfo fcinfo)
{
    if (PG_ARGISNULL(0))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("the name of a slot cannot be null"));
    const char* name = NameStr(*PG_GETARG_NAME(0));
    LWLockAcquire(ReplicationSlotAllocationLock, LW_EXCLUSIVE);
    ReplicationSlot* slot = SearchNamedReplicationSlot(name, true);
    if (slot == nullptr)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
                errmsg("replication slot \"%s\" does not exist", name));
    SpinLockAcquire(&slot->mutex);
    const ReplicationSlotPersistentData data = slot->data;
    SpinLockRelease(&slot->mutex);
    if (data.database != MyDatabaseId)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("replication slot \"%s\" is not a logical slot of this database", name));
    return data;
}

void release_slot()
{
    LWLockRelease(ReplicationSlotAllocationLock);
}

} // namespace

bool is_skip_requested(const char* slot, Relation table, const ReorderBufferChange& change)
{
    const ReorderBufferTXN& top = top_transaction_of(change);
    List* tables = NIL;
    for_each_request(slot, [&](Request request) {
        if (TransactionIdIsValid(request.xid)
                ? request.xid == top.xid && top.first_lsn <= request.up_to
                : change.lsn <= request.up_to)
            tables = lappend_oid(tables, request.table);
    });
    if (tables == NIL || list_member_oid(tables, InvalidOid))
        return tables != NIL;
    const List* family = pg::table_and_ancestors(table);
    for (int i = 0; i < list_length(family); ++i)
        if (list_member_oid(tables, list_nth_oid(family, i)))
            return true;
    return false;
}

} // namespace tde::decode

Datum tdeoutput_skip_undecodable(PG_FUNCTION_ARGS)
{
    using namespace tde::decode;
    const XLogRecPtr end =
        RecoveryInProgress() ? GetXLogReplayRecPtr(nullptr) : GetXLogInsertRecPtr();
    const Request request{PG_ARGISNULL(1) ? InvalidOid : PG_GETARG_OID(1),
                          PG_ARGISNULL(2) ? end : PG_GETARG_LSN(2),
                          PG_ARGISNULL(3) ? InvalidTransactionId : PG_GETARG_TRANSACTIONID(3)};
    if (request.up_to > end)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("cannot skip rows that have not been written yet"),
                errdetail("WAL ends at %X/%X.", LSN_FORMAT_ARGS(end)));
    if (!PG_ARGISNULL(1) && !OidIsValid(request.table))
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID 0 does not exist"));
    if (!PG_ARGISNULL(3) && !TransactionIdIsNormal(request.xid))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("no transaction has the id %u", request.xid));

    const ReplicationSlotPersistentData slot = hold_slot(fcinfo);
    remove_requests_before(slot, slot.restart_lsn);
    store_request(NameStr(slot.name), request);
    release_slot();
    ereport(LOG, errmsg("user \"%s\" let slot \"%s\" skip the undecodable rows of %s %s",
                        GetUserNameFromId(GetUserId(), false), NameStr(slot.name),
                        OidIsValid(request.table) ? psprintf("the table with OID %u", request.table)
                                                  : "any table",
                        TransactionIdIsValid(request.xid)
                            ? psprintf("in transaction %u", request.xid)
                            : psprintf("up to %X/%X", LSN_FORMAT_ARGS(request.up_to))));
    PG_RETURN_LSN(request.up_to);
}

Datum tdeoutput_cancel_skip(PG_FUNCTION_ARGS)
{
    using namespace tde::decode;
    const int pending = remove_requests_before(hold_slot(fcinfo), PG_UINT64_MAX);
    release_slot();
    PG_RETURN_BOOL(pending > 0);
}
