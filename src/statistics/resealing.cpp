#include "tdeoutput/statistics/resealing.hpp"

#include "tdeoutput/statistics/ancestors.hpp"
#include "tdeoutput/statistics/sealed_rows.hpp"

namespace tde::statistics {

void replace_key(Relation table)
{
    if (!retire_key(RelationGetRelid(table)))
        return;
    std::optional<KeyId> key;
    const List* rows = rows_of(table);
    const ListCell* cell = nullptr;
    foreach (cell, rows) {
        const Row stored = *static_cast<const Row*>(lfirst(cell));
        if (!is_sealed(stored))
            continue;
        // First, so that a provider that is out of reach is an error, and costs no statistics.
        if (!key)
            key = key_for(table);
        if (const std::optional<Row> real = open(stored))
            store_row(seal(*real, *key));
    }
}

void forget_values(Relation table)
{
    const List* truncated = targets_of_command(RelationGetRelid(table), AccessExclusiveLock);
    const ListCell* target = nullptr;
    foreach (target, truncated) {
        if (!retire_key(lfirst_oid(target)))
            continue;
        Relation relation = table_open(lfirst_oid(target), NoLock);
        const List* rows = rows_of(relation);
        const ListCell* cell = nullptr;
        foreach (cell, rows)
            if (const Row stored = *static_cast<const Row*>(lfirst(cell)); is_sealed(stored))
                store_row(without_values(stored));
        table_close(relation, NoLock);
    }
}

} // namespace tde::statistics
