#include "tdeoutput/keys/own_relations.hpp"

#include "tdeoutput/keys/key_store.hpp"

extern "C" {
#include "catalog/dependency.h"
#include "commands/extension.h"
#include "replication/origin.h"
#include "storage/ipc.h"
}

namespace tde::keys {
namespace {

void restore_origin(int /*code*/, Datum origin)
{
    replorigin_session_origin = DatumGetUInt16(origin);
}

// An abort must not find our origin set, not even that of a process that is ending.
template <typename Write>
void write_unseen_by_plugins(const Write& write)
{
    const Datum origin = UInt16GetDatum(replorigin_session_origin);
    PG_ENSURE_ERROR_CLEANUP(restore_origin, origin);
    {
        replorigin_session_origin = key_store_origin;
        write();
    }
    PG_END_ENSURE_ERROR_CLEANUP(restore_origin, origin);
    restore_origin(0, origin);
}

} // namespace

Oid own_relation(const char* name)
{
    const Oid schema = get_namespace_oid("tde_heap", true);
    const Oid relation = OidIsValid(schema) ? get_relname_relid(name, schema) : InvalidOid;
    // Without the extension, anyone may own those names.
    const Oid extension =
        OidIsValid(relation) ? getExtensionOfObject(RelationRelationId, relation) : InvalidOid;
    return OidIsValid(extension) && extension == get_extension_oid("tde_heap", true) ? relation
                                                                                     : InvalidOid;
}

// No plugin can see this row, even on a server that has not loaded us.
void insert_unseen(Relation relation, HeapTuple tuple, CommandId command, int options)
{
    write_unseen_by_plugins(
        [&] { heap_insert(relation, tuple, command, options | HEAP_INSERT_NO_LOGICAL, nullptr); });
}

void delete_unseen(Relation relation, ItemPointerData position)
{
    write_unseen_by_plugins([&] { simple_heap_delete(relation, &position); });
}

void vacuum_own_relation(Relation relation)
{
    VacuumParams options{};
    options.options = VACOPT_VACUUM;
    options.freeze_min_age = options.freeze_table_age = -1; // the server's settings
    options.multixact_freeze_min_age = options.multixact_freeze_table_age = -1;
    options.log_min_duration = -1;
    options.index_cleanup = VACOPTVALUE_ENABLED;
    options.truncate = VACOPTVALUE_DISABLED;
    options.nworkers = -1;
    table_relation_vacuum(relation, &options, nullptr);
}

} // namespace tde::keys
