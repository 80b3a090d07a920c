-- Every kind of index and of index build, and HOT.
\i test/heap_setup.sql
CREATE EXTENSION bloom;
CREATE TABLE t (id int, n int, word text, tags int[], at point, span int4range, large text)
    WITH (fillfactor = 70);
INSERT INTO t SELECT g, g % 50, 'w' || g % 300, ARRAY[g % 5, g % 13], point(g % 40, g / 40),
                     int4range(g, g + 1), CASE WHEN g % 100 = 0 THEN noise(g, 200) END
    FROM generate_series(1, 2000) g;
-- Builds then meet dead rows, HOT chains, and rows that lack a column.
DELETE FROM t WHERE id % 9 = 0;
UPDATE t SET n = n + 1 WHERE id % 8 = 0;
ALTER TABLE t ADD added int DEFAULT 7;

CREATE TABLE indexes (name text, definition text, condition text) USING heap;
INSERT INTO indexes VALUES
    ('plain', 'btree (n, id DESC) INCLUDE (word)', 'n = 7'),
    ('expression', 'btree (md5(large))', 'md5(large) > ''8'''),
    ('partial', 'btree (word) WHERE id % 2 = 0', 'word < ''w2'' AND id % 2 = 0'),
    ('defaulted', 'btree (added)', 'added = 7'),
    ('hashed', 'hash (word)', 'word = ''w17'''),
    ('inverted', 'gin (tags)', 'tags @> ''{3}'''),
    ('boxes', 'gist (at)', 'at <@ box ''(3,3),(9,20)'''),
    ('ranges', 'spgist (span)', 'span && ''[100,200)'''),
    ('summary', 'brin (id) WITH (pages_per_range = 2)', 'id BETWEEN 500 AND 600'),
    ('signature', 'bloom (n, word)', 'n = 7 AND word = ''w7''');
CREATE FUNCTION searches() RETURNS SETOF text LANGUAGE sql SET enable_seqscan = off AS $$
    SELECT name || ': ' || digest('SELECT * FROM t WHERE ' || condition, 'Index Name')
    FROM indexes $$;

\set ECHO none
SELECT format('CREATE INDEX %s ON t USING %s', name, definition) FROM indexes \gexec
\set ECHO all
SELECT searches();
SELECT checked_btrees('t');

-- Entries made by writes, and removed by VACUUM
INSERT INTO t SELECT id + 2000, n, word, tags, at, span, large FROM t WHERE id % 4 = 0;
UPDATE t SET word = 'w17', tags = '{3}', at = '(4,4)', added = 8 WHERE id % 31 = 0;
DELETE FROM t WHERE id % 17 = 0;
SELECT brin_summarize_new_values('summary') > 0;
VACUUM t;
SELECT searches();
SELECT checked_btrees('t');
SELECT id FROM t ORDER BY at <-> '(20.1,20.3)' LIMIT 2;

-- Concurrent and parallel builds give the same answers
CREATE TABLE answers USING heap AS SELECT searches();
\set ECHO none
SELECT 'DROP INDEX CONCURRENTLY ' || name,
       format('CREATE INDEX CONCURRENTLY %s ON t USING %s', name, definition) FROM indexes \gexec
\set ECHO all
SELECT count(*) FROM answers NATURAL JOIN searches();
SELECT checked_btrees('t');
ALTER TABLE t SET (parallel_workers = 2);
REINDEX TABLE t;
SELECT count(*) FROM answers NATURAL JOIN searches();
SELECT checked_btrees('t');
REINDEX TABLE CONCURRENTLY t;
SELECT count(*) FROM answers NATURAL JOIN searches();
SELECT checked_btrees('t');

-- A failed build leaves the table encrypted and usable
CREATE UNIQUE INDEX twice ON t (n);
CREATE INDEX failing ON t ((1 / (id - 1000)));
CREATE UNIQUE INDEX CONCURRENTLY twice ON t (n);
DROP INDEX twice;
SELECT digest('TABLE t');

-- Constraints that indexes enforce
CREATE TABLE booked (id int UNIQUE DEFERRABLE, during int4range);
INSERT INTO booked VALUES (1, '[1,5)'), (2, '[5,9)'), (3, '[8,10)');
ALTER TABLE booked ADD EXCLUDE USING gist (during WITH &&);
DELETE FROM booked WHERE id = 3;
ALTER TABLE booked ADD EXCLUDE USING gist (during WITH &&);
INSERT INTO booked VALUES (3, '[4,6)');
UPDATE booked SET id = id + 1 RETURNING *;
UPDATE booked SET id = 1;

-- An expression on the whole row, and a build in the transaction that changed the rows
BEGIN;
UPDATE booked SET during = int4range(id * 10, id * 10 + 1);
CREATE INDEX whole ON booked ((booked));
UPDATE booked SET id = -id;
COMMIT;
SELECT checked_btrees('booked');

-- HOT depends on which values change, not on which are assigned or on the ciphertext
CREATE TABLE hot (id int PRIMARY KEY, free int, keyed text, lowered text, tested int, large text);
CREATE INDEX ON hot (keyed);
CREATE INDEX ON hot (lower(lowered)) WHERE tested > 0;
INSERT INTO hot VALUES (1, 1, 'a', 'a', 1, noise(1, 200));
CREATE FUNCTION is_hot(assignment text) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE before bigint := pg_stat_get_xact_tuples_hot_updated('hot'::regclass);
BEGIN
    EXECUTE 'UPDATE hot SET ' || assignment;
    RETURN pg_stat_get_xact_tuples_hot_updated('hot'::regclass) > before;
END $$;
SELECT a, is_hot(a) FROM unnest(ARRAY['free = 2', 'id = id', 'id = 2', 'keyed = ''a''',
    'keyed = NULL', 'keyed = NULL', 'keyed = ''b''', 'lowered = ''A''', 'tested = 2',
    'large = noise(2, 200)', 'large = NULL']) a;
SELECT checked_btrees('hot');

-- Pruning keeps a row that is updated over and over on its page
DO $$ BEGIN FOR i IN 1..500 LOOP UPDATE hot SET free = i; COMMIT; END LOOP; END $$;
SELECT free, pg_relation_size('hot') FROM hot;
SELECT pg_stat_force_next_flush();
SELECT n_tup_ins, n_tup_upd, n_tup_hot_upd FROM pg_stat_user_tables WHERE relname = 'hot';
