\set ECHO none
-- Gives each of sql/heap_*.sql an empty database in which tables are encrypted by default.
SET client_min_messages = warning;
DROP DATABASE IF EXISTS heap_test;
CREATE DATABASE heap_test STRATEGY file_copy;
ALTER DATABASE heap_test SET client_min_messages = warning;
\connect heap_test
CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
ALTER DATABASE heap_test SET default_table_access_method = tde_heap;
ALTER DATABASE heap_test SET tde_heap.allow_plain_indexes = on;
\connect
CREATE EXTENSION amcheck;
SELECT tde_heap.set_principal_key('main') \gset

-- 32 * n hex digits that compress badly.
CREATE FUNCTION noise(seed int, n int) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN (SELECT string_agg(md5(seed || ':' || g), '' ORDER BY g) FROM generate_series(1, n) g);

-- The count and a hash of a query's rows, in any order. Fails unless the plan has the given node.
CREATE FUNCTION digest(query text, node text = '') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    plan text;
    result text;
BEGIN
    query := format($q$SELECT count(*) || ' rows, ' || left(md5(string_agg(r, ',' ORDER BY r)), 8)
                       FROM (SELECT q::text FROM (%s OFFSET 0) q) rows (r)$q$, query);
    EXECUTE 'EXPLAIN (FORMAT yaml) ' || query INTO plan;
    ASSERT plan ~ node, plan;
    EXECUTE query INTO result;
    RETURN result;
END $$;

-- The number of live values in a table's TOAST table. An orphan makes it too high.
CREATE FUNCTION toast_values(t regclass, OUT n int) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT count(DISTINCT chunk_id) FROM %s',
                   (SELECT reltoastrelid::regclass FROM pg_class WHERE oid = t)) INTO n;
END $$;

-- Fails unless each btree of a table and of its TOAST table has every row. Returns their number.
CREATE FUNCTION checked_btrees(t regclass) RETURNS bigint LANGUAGE sql
    RETURN (SELECT count(bt_index_parent_check(indexrelid, true, true)::text)
            FROM pg_index JOIN pg_class i ON i.oid = indexrelid
            WHERE indrelid IN (t, (SELECT reltoastrelid FROM pg_class WHERE oid = t))
              AND i.relam = (SELECT oid FROM pg_am WHERE amname = 'btree'));

\pset format unaligned
\pset tuples_only on
\set VERBOSITY terse
\set ECHO all
SHOW default_table_access_method;
