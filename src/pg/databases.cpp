#include "tdeoutput/pg/databases.hpp"

extern "C" {
#include "catalog/pg_database.h"
}

namespace tde::pg {

std::span<DatabaseEntry> list_databases()
{
    StringInfoData found;
    initStringInfo(&found);
    Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
    Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
    TableScanDesc scan = table_beginscan(catalog, snapshot, 0, nullptr);
    while (HeapTuple tuple = heap_getnext(scan, ForwardScanDirection)) {
        auto* row = reinterpret_cast<Form_pg_database>(GETSTRUCT(tuple));
        const DatabaseEntry entry{row->oid, row->datname};
        if (!database_is_invalid_form(row))
            appendBinaryStringInfo(&found, reinterpret_cast<const char*>(&entry), sizeof entry);
    }
    table_endscan(scan);
    UnregisterSnapshot(snapshot);
    table_close(catalog, AccessShareLock);
    return {reinterpret_cast<DatabaseEntry*>(found.data), found.len / sizeof(DatabaseEntry)};
}

} // namespace tde::pg
