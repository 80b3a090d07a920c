\echo Use "CREATE EXTENSION tdeoutput" to load this file. \quit

-- Decoding needs none of this. It is for watching.

CREATE SCHEMA tdeoutput;
GRANT USAGE ON SCHEMA tdeoutput TO PUBLIC;

CREATE FUNCTION tdeoutput.slot_stats()
    RETURNS TABLE (slot_name name, rows_decrypted bigint, bytes_decrypted bigint,
                   toast_values bigint, wal_lookups bigint, cache_hits bigint, skipped_rows bigint,
                   last_error text, last_error_sqlstate text, last_error_time timestamptz,
                   stats_reset timestamptz)
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_slot_stats';

CREATE VIEW tdeoutput.stats AS
    SELECT slot_name,
           coalesce(rows_decrypted, 0) AS rows_decrypted,
           coalesce(bytes_decrypted, 0) AS bytes_decrypted,
           coalesce(toast_values, 0) AS toast_values,
           coalesce(wal_lookups, 0) AS wal_lookups,
           coalesce(cache_hits, 0) AS cache_hits,
           coalesce(skipped_rows, 0) AS skipped_rows,
           last_error, last_error_sqlstate, last_error_time, stats_reset
    FROM pg_replication_slots LEFT JOIN tdeoutput.slot_stats() USING (slot_name)
    WHERE slot_type = 'logical';

CREATE FUNCTION tdeoutput.reset_stats(slot_name name DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_reset_stats';

CREATE FUNCTION tdeoutput.check_library(pg_tde_tables oid[])
    RETURNS TABLE (finding text, object text, detail text, remedy text)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tdeoutput_check_library';

-- A definer's function, so that monitoring roles need no access to pg_statistic or to keys.
CREATE FUNCTION tdeoutput."check"()
    RETURNS TABLE (finding text, object text, detail text, remedy text)
    LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    WITH encrypted AS (
        SELECT c.oid, p.prosrc = 'pg_tdeam_basic_handler' AND c.relpersistence = 'p' AS is_pg_tde
        FROM pg_class c JOIN pg_am a ON a.oid = c.relam JOIN pg_proc p ON p.oid = a.amhandler
        WHERE c.relkind IN ('r', 'm') AND c.relpersistence <> 't'
            AND p.prosrc IN ('pg_tdeam_basic_handler', 'tdeoutput_heap_handler')
    ), sampled AS (
        -- A parent's statistics are drawn from its children's rows.
        WITH RECURSIVE family(oid) AS (
            SELECT oid FROM encrypted
            UNION SELECT inhparent FROM pg_inherits JOIN family ON inhrelid = family.oid)
        TABLE family
    ), allowed AS (
        SELECT coalesce(name[1], name[2]) AS plugin
        FROM regexp_matches(current_setting('output_plugin_libraries', true),
                            '"([^"]*)"|([^,\s]+)', 'g') name
    ), from_library AS (
        SELECT * FROM tdeoutput.check_library(
            ARRAY(SELECT oid FROM encrypted WHERE is_pg_tde ORDER BY 1))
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
           'If those values are secret, drop the index, or index a keyed hash of them.'
    FROM pg_index JOIN encrypted ON indrelid = oid

    UNION ALL
    SELECT 'statistics_expose_columns', starelid::regclass::text,
           format('pg_statistic holds sample values of %s in the clear.',
                  string_agg(DISTINCT quote_ident(attname), ', ')),
           'For each secret column, run ALTER TABLE ... ALTER ... SET STATISTICS 0, '
           'and delete its rows from pg_statistic.'
    FROM pg_statistic JOIN sampled ON starelid = oid
        JOIN pg_attribute ON attrelid = starelid AND attnum = staattnum
    WHERE num_nonnulls(stavalues1, stavalues2, stavalues3, stavalues4, stavalues5) > 0
    GROUP BY starelid

    UNION ALL
    SELECT DISTINCT 'statistics_expose_columns', format('%s.%I', stxnamespace::regnamespace, stxname),
           format('It holds sample values of table %s in the clear.', stxrelid::regclass),
           'If those values are secret, run DROP STATISTICS.'
    FROM pg_statistic_ext x JOIN sampled ON stxrelid = sampled.oid
        JOIN pg_statistic_ext_data ON stxoid = x.oid
    WHERE stxdmcv IS NOT NULL OR stxdexpr IS NOT NULL

    UNION ALL
    SELECT 'consumer_without_tls', slot_name::text,
           format('Role %I reads decrypted rows from %s without TLS.', usename, host(client_addr)),
           'Set ssl = on, use hostssl in pg_hba.conf, and connect with sslmode=verify-full.'
    FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
        JOIN pg_stat_ssl USING (pid) LEFT JOIN pg_stat_gssapi g USING (pid)
    WHERE database = current_database() AND client_addr IS NOT NULL
        AND NOT ssl AND g.encrypted IS NOT TRUE
$$;

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA tdeoutput FROM PUBLIC;
GRANT EXECUTE ON FUNCTION tdeoutput.slot_stats(), tdeoutput."check"() TO pg_monitor;
GRANT SELECT ON tdeoutput.stats TO pg_monitor;
