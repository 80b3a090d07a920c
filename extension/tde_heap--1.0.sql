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

CREATE FUNCTION tde_heap.destroy_principal_key(name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'tde_heap_destroy_principal_key';

CREATE FUNCTION tde_heap.wait_for_erasure(timeout interval DEFAULT '1 minute') RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_wait_for_erasure';

CREATE FUNCTION tde_heap.rekey(relation regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_rekey';

CREATE FUNCTION tde_heap.cancel_rekey(relation regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'tde_heap_cancel_rekey';

CREATE FUNCTION tde_heap.stored_keys()
    RETURNS TABLE (key_id text, relation regclass, state text, needed_by text, principal_key text,
                   key_provider text)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'tde_heap_stored_keys';
CREATE VIEW tde_heap.keys AS SELECT * FROM tde_heap.stored_keys();

CREATE FUNCTION tde_heap.rekeyings()
    RETURNS TABLE (relation regclass, phase text, blocks_done bigint, blocks_total bigint,
                   last_error text)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'tde_heap_rekeyings';
CREATE VIEW tde_heap.rekey_progress AS SELECT * FROM tde_heap.rekeyings();

REVOKE ALL ON ALL FUNCTIONS IN SCHEMA tde_heap FROM PUBLIC;
REVOKE ALL ON tde_heap.key_store, tde_heap.keys, tde_heap.rekey_progress FROM PUBLIC;

-- Neither shows any part of a key.
GRANT EXECUTE ON FUNCTION tde_heap.stored_keys(), tde_heap.rekeyings() TO pg_monitor;
GRANT SELECT ON tde_heap.keys, tde_heap.rekey_progress TO pg_monitor;
