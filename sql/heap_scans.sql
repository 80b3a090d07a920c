-- Every kind of scan. Rows are longer than heap's, so no result may depend on page boundaries.
\i test/heap_setup.sql
CREATE TABLE t (id int PRIMARY KEY, n int, small text, large text);
INSERT INTO t SELECT g, nullif(g % 10, 0), 'row ' || g, CASE WHEN g % 100 = 0 THEN noise(g, 200) END
    FROM generate_series(1, 3000) g;
CREATE INDEX ON t (n);
DELETE FROM t WHERE id % 7 = 0;
UPDATE t SET small = small || '!' WHERE id % 11 = 0;

-- Sequential, with system columns
SELECT digest('TABLE t', 'Seq Scan');
SELECT tableoid::regclass, ctid, xmin <> 0, xmax, cmin, id, small FROM t WHERE id = 2;

-- Rows that are only counted, and aggregates that look as if they were
SET enable_indexscan = off;
SET enable_bitmapscan = off;
SELECT count(*), sum(2) FROM t;
SELECT count(*) FROM (TABLE t UNION ALL TABLE t) twice;
SELECT count(*) FROM t WHERE n = 3;
SELECT count(*) FILTER (WHERE n = 3) FROM t;
SELECT count(*) FROM t HAVING count(n) < count(*);
SELECT count(DISTINCT t) FROM t;
SELECT count(DISTINCT ctid) FROM t;
SELECT sum((SELECT t.n FROM t AS other LIMIT 1)) FROM t;
SELECT count(*) FROM t GROUP BY GROUPING SETS ((), (n IS NULL)) ORDER BY 1;
SELECT count(*) FROM (SELECT generate_series(1, n) FROM t) repeated;
RESET ALL;

-- By position
SELECT digest($$SELECT * FROM t WHERE ctid IN ('(0,1)', '(0,7)', '(0,9)', '(9999,1)')$$, 'Tid Scan');
SELECT digest($$SELECT * FROM t WHERE ctid > '(0,3)' AND ctid <= '(0,20)'$$, 'Tid Range Scan');
SET enable_seqscan = off;
SELECT digest($$SELECT * FROM t WHERE ctid >= '(0,0)'$$, 'Tid Range Scan');

-- Index, in both directions, and index-only before and after pages are all-visible
SET enable_bitmapscan = off;
SELECT digest('SELECT * FROM t WHERE id BETWEEN 90 AND 310', 'Index Scan');
SELECT digest('SELECT * FROM t ORDER BY id DESC LIMIT 150', 'Backward');
SELECT digest('SELECT id FROM t WHERE id < 500', 'Index Only Scan');
VACUUM (ANALYZE) t;
SELECT digest('SELECT id FROM t WHERE id < 500', 'Index Only Scan');
RESET enable_bitmapscan;

-- Bitmap: combined, needing no column, and lossy
SET enable_indexscan = off;
SELECT digest('SELECT * FROM t WHERE n = 3 OR id < 200', 'BitmapOr');
SELECT digest('SELECT count(*) FROM t WHERE n = 3', 'Bitmap Heap Scan');
CREATE INDEX lossy ON t USING brin (small);
SELECT digest($$SELECT * FROM t WHERE small BETWEEN 'row 2' AND 'row 3'$$, 'lossy');
RESET enable_indexscan;
RESET enable_seqscan;

-- Samples
SELECT digest('SELECT * FROM t TABLESAMPLE system (100)', 'Sample Scan');
SELECT count(*) BETWEEN 1000 AND 1600, bool_and(small LIKE 'row ' || id || '%')
    FROM t TABLESAMPLE bernoulli (50) REPEATABLE (1);

-- Cursors: backward, WHERE CURRENT OF, and held past the commit
BEGIN;
DECLARE everything SCROLL CURSOR WITH HOLD FOR SELECT id, md5(large) FROM t WHERE id % 1300 = 0;
FETCH ALL everything;
FETCH BACKWARD ALL everything;
DECLARE positions SCROLL CURSOR FOR SELECT id, small FROM t WHERE ctid < '(0,4)';
FETCH ALL positions;
FETCH BACKWARD 2 positions;
UPDATE t SET small = 'current' WHERE CURRENT OF positions RETURNING id, small;
UPDATE t SET small = small || ' again' WHERE CURRENT OF positions RETURNING id, small;
DELETE FROM t WHERE CURRENT OF positions RETURNING id, small;
COMMIT;
FETCH ALL everything;
CLOSE everything;

-- Joins that rescan, and that mark and restore
SET enable_hashjoin = off;
SET enable_material = off;
SET enable_mergejoin = off;
SELECT digest('SELECT * FROM t a JOIN t b ON a.small > b.small AND b.id % 999 = 0 WHERE a.id < 9',
              'Nested Loop');
RESET enable_mergejoin;
SET enable_nestloop = off;
SET enable_sort = off;
SELECT digest('SELECT a.id, b.small FROM t a JOIN t b USING (n) WHERE a.id % 499 = 0 AND b.id > 30',
              'Merge Join');
RESET ALL;

-- Parallel workers load keys on their own, even those of an uncommitted table
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET min_parallel_index_scan_size = 0;
SET parallel_leader_participation = off;
SELECT digest('SELECT * FROM t', 'Seq Scan"\s+Parent.*Parallel Aware: true');
SET enable_indexscan = off;
SELECT count(*) FROM t;
RESET enable_indexscan;
BEGIN ISOLATION LEVEL SERIALIZABLE;
CREATE TABLE fresh AS TABLE t;
SELECT digest('SELECT * FROM fresh', 'Gather');
COMMIT;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SELECT digest('SELECT * FROM t WHERE id > 100 AND md5(small) > ''8''', 'Gather.*Index Scan');
RESET enable_bitmapscan;
SET enable_indexscan = off;
SELECT digest('SELECT * FROM t WHERE n > 2 AND md5(small) > ''8''', 'Gather.*Bitmap Heap Scan');
