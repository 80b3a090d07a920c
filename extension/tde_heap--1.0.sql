\echo Use "CREATE EXTENSION tde_heap CASCADE" to load this file. \quit

-- The key store can never move, so it goes where the catalogs are.
SET LOCAL default_tablespace = '';

CREATE SCHEMA tde_heap;
GRANT USAGE ON SCHEMA tde_heap TO PUBLIC;

CREATE FUNCTION tde_heap.handler(internal) RETURNS table_am_handler
    LANGUAGE c AS 'MODULE_PATHNAME', 'tdeoutput_heap_handler';
CREATE ACCESS METHOD tde_heap TYPE TABLE HANDLER tde_heap.handler;
COMMENT ON ACCESS METHOD tde_heap IS 'heap with encrypted rows';

CREATE FUNCTION tde_heap.refuse_refresh() RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_refuse_refresh';

-- Only the library reads and writes this. No publication can include a materialized view. It stays
-- "unpopulated", so queries and VACUUM FULL leave it alone. Truncation would lock out standbys.
CREATE MATERIALIZED VIEW tde_heap.key_store USING heap WITH (vacuum_truncate = off)
    AS SELECT tde_heap.refuse_refresh() AS payload WITH NO DATA;
ALTER MATERIALIZED VIEW tde_heap.key_store ALTER payload SET STATISTICS 0;
COMMENT ON MATERIALIZED VIEW tde_heap.key_store IS 'wrapped keys of the encrypted tables';

CREATE FUNCTION tde_heap.guard_refresh() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_guard_refresh';
CREATE EVENT TRIGGER tde_heap_guard_refresh ON ddl_command_start
    WHEN TAG IN ('REFRESH MATERIALIZED VIEW') EXECUTE FUNCTION tde_heap.guard_refresh();
ALTER EVENT TRIGGER tde_heap_guard_refresh ENABLE ALWAYS;

CREATE FUNCTION tde_heap.create_principal_key(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_create_principal_key';

CREATE FUNCTION tde_heap.set_principal_key(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_set_principal_key';

CREATE FUNCTION tde_heap.discard_damaged_row(relation regclass, place tid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_discard_damaged_row';

CREATE FUNCTION tde_heap.stored_keys()
    RETURNS TABLE (key_id text, tablespace oid, relfilenode oid, principal_key text,
                   key_provider text)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'tde_heap_stored_keys';

CREATE VIEW tde_heap.keys AS
    SELECT k.key_id,
           c.oid::regclass AS relation,
           CASE WHEN c.oid IS NULL THEN 'retired' ELSE 'active' END AS state,
           k.principal_key,
           k.key_provider
    FROM tde_heap.stored_keys() k
    LEFT JOIN pg_class c
        ON c.reltablespace = k.tablespace AND c.relfilenode = k.relfilenode AND c.relfilenode <> 0
        AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'tde_heap');

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA tde_heap FROM PUBLIC;
REVOKE ALL ON tde_heap.key_store, tde_heap.keys FROM PUBLIC;
