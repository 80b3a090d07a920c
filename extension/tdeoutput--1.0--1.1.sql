\echo Use "ALTER EXTENSION tdeoutput UPDATE" to load this file. \quit

CREATE FUNCTION tdeoutput.skip_undecodable(slot_name name, relation regclass DEFAULT NULL,
                                           up_to pg_lsn DEFAULT NULL, xid xid DEFAULT NULL)
    RETURNS pg_lsn
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_skip_undecodable';

CREATE FUNCTION tdeoutput.cancel_skip(slot_name name) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_cancel_skip';

CREATE FUNCTION tdeoutput.index_is_sealed(index regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tdeoutput_index_is_sealed';

CREATE FUNCTION tdeoutput.is_locked(relation regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tdeoutput_is_locked';

CREATE FUNCTION tdeoutput.check_keys()
    RETURNS TABLE (finding text, object text, detail text, remedy text)
    LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    AS 'MODULE_PATHNAME', 'tdeoutput_check_keys';

REVOKE ALL ON FUNCTION tdeoutput.skip_undecodable, tdeoutput.cancel_skip, tdeoutput.index_is_sealed,
    tdeoutput.is_locked, tdeoutput.check_keys FROM PUBLIC;
GRANT EXECUTE ON FUNCTION tdeoutput.check_keys TO pg_monitor;

CREATE OR REPLACE FUNCTION tdeoutput."check"()
    RETURNS TABLE (finding text, object text, detail text, remedy text)
    LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    WITH encrypted AS (
        SELECT c.oid, p.prosrc = 'pg_tdeam_basic_handler' AS is_pg_tde, relpersistence
        FROM pg_class c JOIN pg_am a ON a.oid = c.relam JOIN pg_proc p ON p.oid = a.amhandler
        WHERE c.relkind IN ('r', 'm') AND c.relpersistence <> 't'
            AND p.prosrc IN ('pg_tdeam_basic_handler', 'tdeoutput_heap_handler')
    ), from_library AS (
        SELECT * FROM tdeoutput.check_library(
            ARRAY(SELECT oid FROM encrypted WHERE is_pg_tde AND relpersistence = 'p' ORDER BY 1))
    ), sampled AS (
        -- A parent's statistics are drawn from the rows of its children. Those of a tde_heap child
        -- reached it in the clear only in the past that the library reports.
        WITH RECURSIVE family(oid, is_pg_tde, exposes_parent, is_ancestor) AS (
            SELECT oid, is_pg_tde, is_pg_tde OR EXISTS (
                SELECT FROM from_library WHERE finding = 'statistics_expose_columns'), false
            FROM encrypted
            UNION SELECT inhparent, is_pg_tde, true, true
                  FROM pg_inherits JOIN family ON inhrelid = family.oid WHERE exposes_parent)
        SELECT oid, bool_and(is_ancestor) AS is_ancestor,
               CASE WHEN bool_or(is_pg_tde)
                    THEN 'Convert the tables of pg_tde to tde_heap, and run ' ELSE 'Run ' END
                   || 'SELECT tde_heap.scrub_statistics().' AS remedy
        FROM family GROUP BY oid
    ), indexes AS MATERIALIZED (
        SELECT pg_index.*, is_pg_tde,
               tdeoutput.is_locked(indrelid) OR tdeoutput.is_locked(indexrelid) AS is_locked
        FROM pg_index JOIN encrypted ON indrelid = encrypted.oid
    ), allowed AS (
        SELECT coalesce(name[1], name[2]) AS plugin
        FROM regexp_matches(current_setting('output_plugin_libraries', true),
                            '"([^"]*)"|([^,\s]+)', 'g') name
    )
    TABLE from_library

    UNION ALL
    SELECT 'plugin_not_allowed', plugin, 'No slot with this plugin can be made or read.',
           'Add it to output_plugin_libraries and reload. In ALTER SYSTEM, quote each name by itself.'
    FROM (SELECT 'tdeoutput' FROM from_library WHERE finding = 'not_preloaded' UNION
          SELECT plugin::text FROM pg_replication_slots WHERE database = current_database()
          EXCEPT TABLE allowed) wanted(plugin)
    WHERE current_setting('output_plugin_libraries', true) IS NOT NULL

    UNION ALL
    SELECT 'no_decrypt_role', name, 'No role has this name, so only superusers get decrypted rows.',
           'Correct tdeoutput.decrypt_role, which is case-sensitive, or create the role.'
    FROM current_setting('tdeoutput.decrypt_role', true) name
    WHERE name <> '' AND name NOT IN (SELECT rolname FROM pg_roles)

    UNION ALL
    SELECT 'index_exposes_columns', indexrelid::regclass::text,
           format('It holds %s of table %s in the clear.',
                  (SELECT string_agg(pg_get_indexdef(indexrelid, n, true), ', ' ORDER BY n)
                   FROM generate_series(1, indnatts) n),
                  indrelid::regclass),
           CASE WHEN amname <> 'btree' THEN 'If those values are secret, use a B-tree instead.'
                WHEN is_pg_tde THEN 'Convert the table to tde_heap, which seals its B-trees.'
                ELSE format('Run REINDEX INDEX %s%s.',
                            CASE WHEN NOT indisexclusion THEN 'CONCURRENTLY ' END, indexrelid::regclass)
           END
    FROM indexes JOIN pg_class i ON i.oid = indexrelid JOIN pg_am a ON a.oid = i.relam
    WHERE CASE WHEN NOT is_locked THEN NOT tdeoutput.index_is_sealed(indexrelid) END

    UNION ALL
    SELECT 'index_not_checked', indexrelid::regclass::text,
           'Another transaction has locked it, or its table, exclusively.', 'Check again later.'
    FROM indexes WHERE is_locked

    UNION ALL
    SELECT 'statistics_expose_columns', starelid::regclass::text,
           format('pg_statistic holds sample values of %s in the clear.',
                  string_agg(DISTINCT quote_ident(attname), ', ')), remedy
    FROM pg_statistic LEFT JOIN pg_index ON indexrelid = starelid
        JOIN sampled ON oid = coalesce(indrelid, starelid) AND (stainherit OR NOT is_ancestor)
        JOIN pg_attribute ON attrelid = starelid AND attnum = staattnum
    -- A first slot of this kind holds a sealed row.
    WHERE num_nonnulls(stavalues1, stavalues2, stavalues3, stavalues4, stavalues5)
        > (stakind1 = 21604)::int
    GROUP BY starelid, remedy

    UNION ALL
    SELECT DISTINCT 'statistics_expose_columns', format('%s.%I', stxnamespace::regnamespace, stxname),
           format('It holds sample values of table %s in the clear.', stxrelid::regclass), remedy
    FROM pg_statistic_ext x JOIN pg_statistic_ext_data ON stxoid = x.oid
        JOIN sampled ON stxrelid = sampled.oid AND (stxdinherit OR NOT is_ancestor)
    WHERE NOT EXISTS (SELECT FROM unnest(stxdexpr) WHERE stakind1 = 21604)
        AND (stxdmcv IS NOT NULL OR EXISTS (
            SELECT FROM unnest(stxdexpr)
            WHERE num_nonnulls(stavalues1, stavalues2, stavalues3, stavalues4, stavalues5) > 0))

    UNION ALL
    SELECT 'consumer_without_tls', slot_name::text,
           format('Role %I reads decrypted rows from %s without TLS.', usename, host(client_addr)),
           'Set ssl = on, use hostssl in pg_hba.conf, and connect with sslmode=verify-full.'
    FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
        JOIN pg_stat_ssl USING (pid) LEFT JOIN pg_stat_gssapi g USING (pid)
    WHERE database = current_database() AND client_addr IS NOT NULL
        AND NOT ssl AND g.encrypted IS NOT TRUE
$$;

-- ALTER DEFAULT PRIVILEGES gives rights on whatever a script makes. Those are among an object's
-- initial privileges, where a later GRANT is not, and are taken back here. This must come last, and
-- nothing above may GRANT or REVOKE on an older object: that makes all its privileges initial.
DO $$
DECLARE
    member record;
    stray record;
    intended aclitem[];
BEGIN
    FOR member IN
        SELECT catalog, o.oid, kind, name, owner, acl, coalesce(initprivs, acl) AS initial
        FROM (SELECT tableoid, oid, 'SCHEMA', nspname::text, nspowner, nspacl
                  FROM pg_namespace WHERE nspname = 'tdeoutput'
              UNION ALL
              SELECT tableoid, oid, 'TABLE', oid::regclass::text, relowner, relacl
                  FROM pg_class WHERE relnamespace = 'tdeoutput'::regnamespace
              UNION ALL
              SELECT tableoid, oid, 'ROUTINE', oid::regprocedure::text, proowner,
                     coalesce(proacl, acldefault('f', proowner))
                  FROM pg_proc WHERE pronamespace = 'tdeoutput'::regnamespace
             ) o(catalog, oid, kind, name, owner, acl)
            JOIN pg_depend ON (classid, objid, deptype) = (catalog, o.oid, 'e')
            LEFT JOIN pg_init_privs i ON (classoid, objoid, i.objsubid) = (catalog, o.oid, 0)
    LOOP
        intended := ARRAY(
            SELECT CASE WHEN grantee = grantor THEN item
                        ELSE makeaclitem(grantee, grantor, privilege_type, false) END
            FROM unnest(member.initial) item, aclexplode(ARRAY[item])
            WHERE grantee = grantor
                OR grantee = 0 AND member.kind = 'SCHEMA' AND privilege_type = 'USAGE'
                OR grantee = 'pg_monitor'::regrole AND privilege_type IN ('SELECT', 'EXECUTE')
                    AND member.name IN ('tdeoutput.stats', 'tdeoutput.slot_stats()',
                                        'tdeoutput."check"()', 'tdeoutput.check_keys()')
            GROUP BY 1);
        FOR stray IN
            SELECT grantee, privilege_type,
                   intended @> makeaclitem(grantee, given.grantor, privilege_type, false) AS stays
            FROM aclexplode(member.acl) held
                JOIN aclexplode(member.initial) given USING (grantee, privilege_type)
            WHERE grantee NOT IN (member.owner, given.grantor) AND held.grantor = member.owner
                AND held.is_grantable <= given.is_grantable
        LOOP
            EXECUTE format('REVOKE %s %s ON %s %s FROM %s CASCADE',
                           CASE WHEN stray.stays THEN 'GRANT OPTION FOR' END,
                           stray.privilege_type, member.kind, member.name,
                           coalesce(nullif(stray.grantee, 0)::regrole::text, 'PUBLIC'));
        END LOOP;

        -- REVOKE has made the explicit grants initial too, and pg_dump would leave them out.
        UPDATE pg_init_privs SET initprivs = intended
            WHERE (classoid, objoid, objsubid) = (member.catalog, member.oid, 0);
        DELETE FROM pg_shdepend
            WHERE (classid, objid, objsubid, deptype) = (member.catalog, member.oid, 0, 'i')
                AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND refobjid <> member.owner;
    END LOOP;
END $$;
