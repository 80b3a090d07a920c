#include "tdeoutput/keys/own_relations.hpp"

#include "tdeoutput/keys/key_store.hpp"
#include "tdeoutput/pg/origins.hpp"

extern "C" {
#include "catalog/dependency.h"
#include "commands/extension.h"
}

namespace tde::keys {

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
    pg::write_with_origin(key_store_origin, [&] {
        heap_insert(relation, tuple, command, options | HEAP_INSERT_NO_LOGICAL, nullptr);
    });
}

void delete_unseen(Relation relation, ItemPointerData position)
{
    pg::write_with_origin(key_store_origin, [&] { simple_heap_delete(relation, &position); });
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
