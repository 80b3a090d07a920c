-- A sealed B-tree gives heap's answers, for every kind of key and scan.
\i test/heap_setup.sql
ALTER DATABASE heap_test SET jit = off;
\connect
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE TYPE pair AS (n int, word text);
CREATE TABLE t (id int PRIMARY KEY, few smallint, big bigint, flag bool, letter "char", word text,
                padded char(6), label name, loose citext, amount numeric, ratio float8, day date,
                at timestamptz, span interval, token uuid, feeling mood, tags int[], twin pair,
                doc jsonb, net inet, large text);
INSERT INTO t
    SELECT g, nullif(g % 7, 3), g * 1000000007::bigint % 99991 - 50000, nullif(g % 3, 2) = 1,
           chr(65 + g % 26), nullif(left(md5(g % 900 || ''), g % 12), 'a'), left(md5(g || ''), g % 4),
           'n' || g % 200, CASE g % 2 WHEN 0 THEN 'Ab' ELSE 'aB' END || g % 40,
           round(g % 60 / 4.0, g % 3 + 2), (ARRAY[0, '-0', 'NaN', 'inf', g / 7.0]::float8[])[g % 5 + 1],
           date '2001-01-01' + g % 500, timestamptz '2001-01-01 00:00+00' + g * interval '5 h',
           CASE g % 2 WHEN 0 THEN interval '24 h' ELSE interval '1 day' END * (g % 30),
           md5(g || '')::uuid, (enum_range(NULL::mood))[g % 4], ARRAY[g % 5, nullif(g % 3, 0)],
           (g % 9, 'w' || g % 4)::pair, jsonb_build_object('k', g % 25), inet '10.0.0.0' + g % 700,
           CASE WHEN g % 50 = 0 THEN noise(g, 60) WHEN g % 50 = 1 THEN repeat(g || 'x', 3000) END
    FROM generate_series(1, 3000) g;

-- Half of each index is built, and half inserted
CREATE TABLE later USING heap AS SELECT * FROM t WHERE id % 2 = 1;
DELETE FROM t WHERE id % 2 = 1;
CREATE VIEW columns AS SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 1;
\set ECHO none
SELECT format('CREATE INDEX ON t (%I)', attname) FROM columns \gexec
\set ECHO all
CREATE INDEX mixed ON t (few DESC NULLS LAST, word NULLS FIRST, id DESC) INCLUDE (token, amount);
CREATE INDEX patterns ON t (word text_pattern_ops) WHERE flag;
CREATE INDEX expression ON t ((loose::text) COLLATE "POSIX", id);
INSERT INTO t SELECT * FROM later ORDER BY token;
VACUUM ANALYZE t;
SELECT checked_btrees('t');

-- As digest(), and the order counts.
CREATE FUNCTION ordered(query text, node text) RETURNS text LANGUAGE sql
    RETURN digest(format('SELECT row_number() OVER (), * FROM (%s OFFSET 0) sorted', query), node);
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET enable_sort = off;

-- Each type: all of the index, in both directions, and searches for some of its values
SELECT attname, digest(format('SELECT %I FROM t ORDER BY 1', attname), 'Index Only Scan'),
       digest(format('SELECT count(*) FROM (SELECT %1$I, lag(%1$I) OVER () FROM
                          (SELECT %1$I FROM t ORDER BY 1 DESC OFFSET 0) sorted) pairs
                      WHERE lag > %1$I', attname), 'Backward'),
       digest(format('SELECT (SELECT count(*) FROM t WHERE %1$I = p.%1$I),
                             (SELECT count(*) FROM t WHERE %1$I > p.%1$I)
                      FROM later p WHERE id %% 150 = 1', attname), 'Index Cond')
    FROM (SELECT * FROM columns ORDER BY 1) c;

CREATE TABLE conditions (number serial, condition text) USING heap;
INSERT INTO conditions (condition) VALUES
    ('id BETWEEN 100 AND 1900'), ('id > 5::bigint AND id <= 70::smallint AND id < 5000000000'),
    ('id = 7 AND id = ANY (ARRAY[8::bigint])'), ('id >= 7 AND id = 8::bigint AND id < 9::smallint'),
    ('big < -49000 AND big < -48000::int'), ('ratio = 0'), ('ratio > 400::real'), ('amount = 2.5'),
    ('span = ''48 h'''), ('day >= timestamp ''2001-03-01 12:00'' AND day < date ''2001-04-01'''),
    ('at < date ''2001-01-09'''), ('label = ''n17''::text'), ('word = ''c''::name'),
    ('padded = ''c   '''), ('loose = ''AB7'''),
    ('loose::text > ''aB38'' COLLATE "POSIX"'), ('word LIKE ''c4%'' AND flag'),
    ('word ^@ ''e'''), ('net << ''10.0.1.0/28'''), ('word = '''''), ('word IS NULL'),
    ('few IS NOT NULL AND few < 1'), ('few IS NULL AND word IS NULL'), ('flag IS NULL'),
    ('id IN (5, 2999, 5, 4000, NULL, -1)'), ('id = ANY (''{9,8,7000000000}''::bigint[])'),
    ('id = ANY (''{}'')'), ('id = ANY ((SELECT NULL::int[])::int[])'), ('id < ANY (''{3,30,NULL}'')'),
    ('id >= ANY (''{2990,2995}'')'), ('id IN (1, 2, 3, 4) AND id = ANY (''{3,4,5}''::bigint[])'),
    ('id IN (1, 20, 300) AND id > 2::smallint'), ('id = ANY (ARRAY(SELECT id * 3 FROM later))'),
    ('few IN (6, 1) AND word IN (''c'', '''', ''e4'', ''zz'')'), ('few IN (2, 5) AND word > ''e'''),
    ('feeling IN (''glad'', ''sad'')'), ('token IN (md5(''1'')::uuid, md5(''77'')::uuid)'),
    ('(loose::text COLLATE "POSIX", id) > (''aB9'', 2000::bigint)'),
    ('(few, id) < (1, 500)'), ('few = 2 AND (word, id) >= (''f'', NULL)'),
    ('twin > (8, ''w1'')::pair'), ('tags = ''{1,NULL}'''), ('doc >= ''{"k": 24}'''),
    ('large = repeat(''51x'', 3000)'), ('large = (SELECT large FROM t WHERE id = 100)'),
    ('id = 5 OR big > 49900');
CREATE FUNCTION answers(node text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT concat(number, ':', ' ' || digest('SELECT id FROM t WHERE ' || condition, node))
    FROM conditions $$;
SET enable_bitmapscan = on;
SET enable_indexscan = off;
CREATE TABLE by_bitmap USING heap AS SELECT answers('Bitmap Index Scan');
SELECT * FROM by_bitmap;
RESET enable_indexscan;
SET enable_bitmapscan = off;
SELECT answers('Index (Only )?Scan|Seq Scan') EXCEPT TABLE by_bitmap;

-- Several columns, and a first one that 18 skips over
SELECT ordered('SELECT few, word, id, token, amount FROM t
                ORDER BY few DESC NULLS LAST, word NULLS FIRST, id DESC', 'Index Only Scan');
SELECT ordered('SELECT few, word, id FROM t WHERE few IN (0, 6, 4) AND word < ''3''
                ORDER BY few NULLS FIRST, word DESC NULLS LAST, id', 'Backward');
CREATE TABLE grid AS SELECT nullif(g % 5, 4) AS a, 'b' || g % 3 AS b, g / 15 AS c FROM generate_series(1, 6000) g;
CREATE INDEX ON grid (a, b DESC, c);
VACUUM ANALYZE grid;
SELECT ordered(format('SELECT * FROM grid WHERE %s ORDER BY %s', condition, sorting), 'Index Only Scan')
    FROM unnest(ARRAY['c = 77', 'c IN (3, 399)', 'b = ''b1'' AND c < 2', 'a > 1 AND c = 5',
                      'a BETWEEN 1::bigint AND 2::smallint AND b < ''b2'' AND c = 9',
                      'a IS NULL AND c = 1', 'a IS NOT NULL AND c > 398']) condition,
         unnest(ARRAY['a, b DESC, c', 'a DESC, b, c DESC']) sorting;
SELECT digest('SELECT min(big), max(big), min(word), max(word), max(at) - min(at) FROM t', 'Limit');

-- Joins rescan, and go back to a mark
SET enable_hashjoin = off;
SET enable_material = off;
SET enable_nestloop = off;
SELECT digest('SELECT a.id, b.id FROM t a JOIN t b ON a.label = b.label', 'Merge Join');
RESET enable_nestloop;
SET enable_mergejoin = off;
SELECT digest('SELECT a.id, b.id FROM later a JOIN t b ON b.id IN (a.few, a.big, a.id + 1)', 'Nested Loop');

BEGIN;
DECLARE c SCROLL CURSOR FOR SELECT id FROM t WHERE id IN (3, 400, 401, 2000, 2999) ORDER BY id;
FETCH 3 c;
FETCH BACKWARD 2 c;
FETCH LAST c;
FETCH ABSOLUTE 2 c;
COMMIT;

SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_index_scan_size = 0;
SET min_parallel_table_scan_size = 0;
SELECT digest('SELECT token FROM t WHERE token > md5(''1'')::uuid', 'Parallel Aware: true');
SELECT digest('SELECT * FROM grid WHERE a IN (0, 3) AND c % 2 = 0', 'Parallel Aware: true');
SELECT digest('SELECT * FROM grid WHERE c BETWEEN 10 AND 390', 'Parallel Aware: true');

-- Vacuum deletes pages, in parallel, and they are used again
DELETE FROM t WHERE id BETWEEN 200 AND 2800;
VACUUM (PARALLEL 2) t;
SELECT checked_btrees('t');
INSERT INTO t SELECT * FROM later WHERE id BETWEEN 200 AND 2800;
SELECT checked_btrees('t');
RESET ALL;

-- Messages show the values
\set VERBOSITY default
CREATE TABLE people (ssn text, born int, note text, UNIQUE NULLS NOT DISTINCT (ssn, born) INCLUDE (note));
INSERT INTO people VALUES ('078-05-1120', 1938, 'first'), (NULL, 1, NULL);
INSERT INTO people VALUES ('078-05-1120', 1938, 'second');
INSERT INTO people VALUES (NULL, 1, NULL);
INSERT INTO people VALUES ('078-05-1120', 1938, 'third'), ('219-09-9999', 1938, 'fourth')
    ON CONFLICT (ssn, born) DO UPDATE SET note = excluded.note RETURNING *;
SET max_parallel_maintenance_workers = 0;
CREATE UNIQUE INDEX ON people (born);
ALTER TABLE people ADD EXCLUDE (note WITH =);
INSERT INTO people VALUES ('x', 2, 'third');
CREATE TABLE visits (ssn text, born bigint, FOREIGN KEY (ssn, born) REFERENCES people (ssn, born));
INSERT INTO visits VALUES ('078-05-1120', 1938);
INSERT INTO visits VALUES ('078-05-1120', 1939);
DELETE FROM people WHERE born = 1938;
CREATE ROLE regress_clerk;
GRANT INSERT ON people TO regress_clerk;
SET ROLE regress_clerk;
INSERT INTO people VALUES ('078-05-1120', 1938, 'unseen');
RESET ROLE;
DROP OWNED BY regress_clerk;
DROP ROLE regress_clerk;

-- A row that is dead, but may still be seen, is no duplicate
BEGIN;
DELETE FROM people WHERE note = 'fourth';
CREATE UNIQUE INDEX ON people (born);
COMMIT;

-- Sorts that do not fit their memory
CREATE TABLE wide AS SELECT g AS id, noise(g % 4000, 8) AS body FROM generate_series(1, 12000) g;
SET maintenance_work_mem = '1MB';
CREATE INDEX by_body ON wide (body DESC);
CREATE UNIQUE INDEX by_both ON wide (right(body, 200), id);
\set VERBOSITY sqlstate
CREATE UNIQUE INDEX ON wide (body);
\set VERBOSITY terse
SET enable_indexscan = off;
CLUSTER wide USING by_both;
SELECT md5(string_agg(id::text, ',')), checked_btrees('wide') FROM wide;
RESET ALL;

-- Other kinds of table, and files that come and go
CREATE TABLE parted (id int PRIMARY KEY, word text) PARTITION BY HASH (id);
CREATE TABLE sealed_part PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE plain_part PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1) USING heap;
CREATE TEMP TABLE passing (id int PRIMARY KEY, word text) ON COMMIT DELETE ROWS;
CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, word text);
SET enable_seqscan = off;
CREATE FUNCTION try(name text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO %I SELECT id, word FROM later ON CONFLICT DO NOTHING', name);
    RETURN digest(format('SELECT * FROM %I WHERE id > 2000', name), 'Index Cond');
END $$;
SELECT try('parted'), try('passing'), try('unlogged');
SELECT try('passing');
BEGIN;
TRUNCATE unlogged;
SELECT try('unlogged');
SAVEPOINT s;
TRUNCATE unlogged;
ALTER TABLE unlogged SET ACCESS METHOD heap;
SELECT try('unlogged');
ROLLBACK TO s;
SELECT try('unlogged');
ROLLBACK;
ALTER TABLE unlogged SET LOGGED, ALTER id TYPE numeric;
ALTER TABLE plain_part SET ACCESS METHOD tde_heap;
ALTER TABLE sealed_part SET ACCESS METHOD heap;
SELECT try('parted'), try('unlogged'), checked_btrees('unlogged'), checked_btrees('plain_part');
