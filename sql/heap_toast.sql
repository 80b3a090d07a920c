-- Large values: what is compressed or moved out, slices, and that no value is left behind.
\i test/heap_setup.sql
CREATE TABLE t (id int PRIMARY KEY, extended text, external text, main text, plain text);
ALTER TABLE t ALTER external SET STORAGE EXTERNAL, ALTER main SET STORAGE MAIN,
    ALTER plain SET STORAGE PLAIN;
CREATE VIEW stored AS
    SELECT id, pg_column_size(extended) a, pg_column_size(external) b, pg_column_size(main) c,
           pg_column_compression(extended) d, pg_column_compression(main) e, left(md5(t::text), 8)
    FROM t ORDER BY id;
INSERT INTO t VALUES
    (1, repeat('x', 9000), NULL, NULL, NULL),
    (2, noise(2, 300), repeat('x', 9000), NULL, NULL),
    (3, repeat(noise(3, 12), 900), NULL, repeat('y', 9000), NULL),
    (4, 'small', 'small', noise(4, 200), NULL),
    (5, NULL, NULL, noise(5, 300), NULL),
    (6, noise(6, 20), noise(6, 21), noise(6, 22), noise(6, 150)),
    (7, '', '', '', '');
TABLE stored;
SELECT toast_values('t');
\set VERBOSITY sqlstate
INSERT INTO t (id, extended, plain) VALUES (8, noise(8, 300), noise(8, 300));
\set VERBOSITY terse

-- Each size around the threshold, and around the end of a chunk of either method
CREATE TABLE sizes (n int PRIMARY KEY, v text);
ALTER TABLE sizes ALTER v SET STORAGE EXTERNAL;
INSERT INTO sizes SELECT n, left(noise(n, 130), n)
    FROM (SELECT generate_series(1950, 2050) UNION SELECT generate_series(3910, 4000)) s (n);
SELECT count(*), toast_values('sizes') FROM sizes WHERE v = left(noise(n, 130), n);

-- Slices that start and end on each side of chunk boundaries, and past the end
CREATE TABLE sliced (external bytea, compressed text);
ALTER TABLE sliced ALTER external SET STORAGE EXTERNAL;
SELECT noise(1, 200) AS raw, md5(repeat(noise(2, 12), 2000)) AS hash \gset
INSERT INTO sliced VALUES (:'raw', repeat(noise(2, 12), 2000));
SELECT count(*), bool_and(substr(external, start, length) = substr(:'raw'::bytea, start, length))
    FROM sliced, unnest('{1,2,1959,1960,1961,1997,3918,3919,6400,6401,9000}'::int[]) start,
         unnest('{0,1,2,1958,1959,1960,3918,7000}'::int[]) length;
SELECT md5(compressed) = :'hash', toast_values('sliced'),
       bool_and(substr(compressed, start, 500) = substr(compressed || '', start, 500))
    FROM sliced, unnest('{1,1959,100000,767900}'::int[]) start GROUP BY 1;

-- Values are kept, replaced, swapped, shared and removed
UPDATE t SET id = -id;
SELECT toast_values('t');
UPDATE t SET extended = external, external = extended WHERE id = -2;
UPDATE t SET external = extended WHERE id = -3;
SELECT toast_values('t');
UPDATE t SET main = 'small now' WHERE id = -5;
INSERT INTO t SELECT 9, extended, external FROM t WHERE id = -3;
DELETE FROM t WHERE id = -3;
INSERT INTO t VALUES (9, noise(9, 300)) ON CONFLICT DO NOTHING;
INSERT INTO t VALUES (9, noise(9, 300)) ON CONFLICT (id) DO UPDATE SET main = excluded.extended;
BEGIN;
UPDATE t SET extended = noise(id, 400);
DELETE FROM t;
ROLLBACK;
TABLE stored;
SELECT toast_values('t'), checked_btrees('t');

-- A statement that meets a row twice writes its value once
UPDATE sizes SET v = noise(g, 100) FROM generate_series(1, 3) g;
SELECT count(*), toast_values('sizes') FROM sizes;

-- To and from a heap, and inside a composite value
CREATE TABLE unencrypted USING heap AS SELECT id, extended, t AS whole FROM t;
CREATE TABLE back AS TABLE unencrypted;
DROP VIEW stored;
DELETE FROM t;
VACUUM t;
SELECT digest('TABLE unencrypted'), digest('TABLE back'), toast_values('back');
SELECT toast_values('t'), pg_relation_size(reltoastrelid) FROM pg_class WHERE relname = 't';

-- The value of a dropped column goes with its row
ALTER TABLE back DROP extended;
UPDATE back SET id = 0 WHERE id = 9;
SELECT toast_values('back');
DELETE FROM back;
SELECT toast_values('back');

-- toast_tuple_target
CREATE TABLE eager (a text, b text) WITH (toast_tuple_target = 128);
CREATE TABLE lazy (a text, b text) WITH (toast_tuple_target = 8000);
INSERT INTO eager VALUES (noise(1, 100), noise(2, 10));
INSERT INTO lazy TABLE eager;
SELECT toast_values('eager'), toast_values('lazy');

-- With the largest target, a row that just fits a heap's page is still stored
ALTER TABLE lazy SET (toast_tuple_target = 8160);
INSERT INTO lazy SELECT left(noise(n, 300), n) FROM generate_series(8080, 8140) n;
SELECT digest('TABLE lazy');
