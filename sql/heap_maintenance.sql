-- VACUUM, ANALYZE and the commands that rewrite a table in place.
\i test/heap_setup.sql
CREATE EXTENSION pg_visibility;
CREATE TABLE t (id int PRIMARY KEY, n int, word text, gone text, large text);
INSERT INTO t SELECT g * 37 % 1009, nullif(g % 4, 0), md5(g::text), noise(-g, (g % 200 = 0)::int * 99),
                     noise(g, (g % 50 = 0)::int * 200)
    FROM generate_series(1, 1000) g;
DELETE FROM t WHERE id % 10 = 0;
SELECT digest('TABLE t'), toast_values('t');

CREATE STATISTICS pairs (ndistinct) ON n, (id % 3) FROM t;
CREATE INDEX by_initial ON t (left(word, 1), id DESC);
ANALYZE t;
SELECT attname, null_frac, avg_width, n_distinct
    FROM pg_stats WHERE tablename IN ('t', 'by_initial') ORDER BY attname;
SELECT n_distinct FROM pg_stats_ext WHERE statistics_name = 'pairs';

VACUUM (FREEZE, PARALLEL 2) t;
SELECT reltuples, relallvisible = relpages, all_frozen = relpages
    FROM pg_class, pg_visibility_map_summary(oid) WHERE relname = 't';
UPDATE t SET n = 9 WHERE id = 1;
SELECT all_visible < relpages FROM pg_class, pg_visibility_map_summary(oid) WHERE relname = 't';

-- A rewrite stores defaults that old rows lack, and discards dropped columns
ALTER TABLE t ADD added text DEFAULT 'default', DROP gone;
SELECT digest('TABLE t'), toast_values('t');
VACUUM FULL t;
SELECT digest('TABLE t'), toast_values('t'), checked_btrees('t');

-- CLUSTER by sorting, and by scanning the index
CREATE VIEW physical_order AS SELECT md5(string_agg(id::text, ',' ORDER BY ctid)) FROM t;
SET enable_indexscan = off;
CLUSTER t USING t_pkey;
SELECT md5(string_agg(id::text, ',' ORDER BY id)) = (TABLE physical_order) FROM t;
CLUSTER t USING by_initial;
SELECT md5(string_agg(id::text, ',' ORDER BY left(word, 1), id DESC)) = (TABLE physical_order) FROM t;
RESET enable_indexscan;
SET enable_sort = off;
SET enable_seqscan = off;
CLUSTER t USING t_pkey;
SELECT md5(string_agg(id::text, ',' ORDER BY id)) = (TABLE physical_order) FROM t;
RESET ALL;
SELECT digest('TABLE t'), toast_values('t'), checked_btrees('t');

-- Versions that are not dead yet survive a rewrite, and share their values
BEGIN;
UPDATE t SET n = 10 WHERE large IS NOT NULL;
UPDATE t SET n = 11, large = noise(id, 100) WHERE id < 5;
DELETE FROM t WHERE id > 900;
CLUSTER t USING by_initial;
SELECT digest('TABLE t');
COMMIT;
SELECT digest('TABLE t'), checked_btrees('t');
BEGIN;
CLUSTER t USING t_pkey;
DELETE FROM t;
ROLLBACK;
VACUUM FULL t;
SELECT digest('TABLE t'), toast_values('t');

-- Aborted rows may have columns that the table never got
BEGIN;
ALTER TABLE t ADD undone int;
INSERT INTO t (id, undone) VALUES (-1, 1);
ROLLBACK;
VACUUM FULL t;

-- The TOAST table on its own
SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE relname = 't' \gset
VACUUM FULL :toast;
REINDEX TABLE CONCURRENTLY :toast;
SELECT digest('TABLE t'), checked_btrees('t');

-- Space is given back
DELETE FROM t;
VACUUM t;
SELECT pg_relation_size('t');
