// The server's settings, statistics and table rewrite from the inside, in each of its versions.
#pragma once

#include "tdeoutput/pg/server.hpp"

extern "C" {
#include "commands/cluster.h"
#include "utils/guc_tables.h"
}

namespace tde::pg {

// One of the server's own settings. `Setting` is config_bool, config_string and so on.
template <typename Setting>
Setting& server_setting(const char* name)
{
#if PG_VERSION_NUM >= 160000
    return *reinterpret_cast<Setting*>(find_option(name, false, false, ERROR));
#else
    for (config_generic* setting : std::span(get_guc_variables(), GetNumConfigOptions()))
        if (strcmp(setting->name, name) == 0)
            return *reinterpret_cast<Setting*>(setting);
    elog(ERROR, "the server has no setting \"%s\"", name);
    pg_unreachable();
#endif
}

inline Oid table_of(const PgStat_TableStatus& statistics)
{
#if PG_VERSION_NUM >= 160000
    return statistics.id;
#else
    return statistics.t_id;
#endif
}

// As VACUUM FULL does. The caller holds the strongest lock, which stays.
inline void rewrite_and_close(Relation table)
{
    ClusterParams options{};
#if PG_VERSION_NUM >= 180000
    cluster_rel(table, InvalidOid, &options);
#else
    const Oid oid = RelationGetRelid(table);
    table_close(table, NoLock);
    cluster_rel(oid, InvalidOid, &options);
#endif
}

} // namespace tde::pg
