-- ALTER TABLE, and each kind of relation that has rows.
\i test/heap_setup.sql
CREATE VIEW methods AS
    SELECT relname, amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relkind IN ('r', 'm');
CREATE TABLE t (id int, n int, body text);
INSERT INTO t SELECT g, nullif(g % 5, 0), noise(g, 1 + (g % 20 = 0)::int * 200)
    FROM generate_series(1, 200) g;
CREATE FUNCTION state() RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws(', ', amname, digest('TABLE t'), toast_values('t'), checked_btrees('t'))
    FROM methods WHERE relname = 't' $$;

-- Forms that check the rows
ALTER TABLE t ALTER n SET NOT NULL;
ALTER TABLE t ADD CHECK (length(body) < 100);
ALTER TABLE t ADD PRIMARY KEY (id), ADD CONSTRAINT small CHECK (id < 200) NOT VALID;
ALTER TABLE t VALIDATE CONSTRAINT small;
ALTER TABLE t DROP CONSTRAINT small, ADD FOREIGN KEY (n) REFERENCES t;
CREATE DOMAIN label AS text;
ALTER TABLE t ADD tag label DEFAULT 'tag';
ALTER DOMAIN label ADD CHECK (VALUE <> 'tag');
SELECT state();

-- Forms that rewrite them, or change how later ones are stored
ALTER TABLE t ALTER n TYPE bigint, ALTER body TYPE bytea USING body::bytea;
SELECT state();
ALTER TABLE t ADD serial int GENERATED ALWAYS AS IDENTITY,
    ADD size int GENERATED ALWAYS AS (length(body)) STORED;
SELECT state();
ALTER TABLE t ALTER id TYPE int USING 1 / (id - 150);
ALTER TABLE t ALTER size DROP EXPRESSION, DROP serial, ALTER body SET STORAGE MAIN,
    SET (fillfactor = 50);
ALTER TABLE t RENAME tag TO renamed;
UPDATE t SET body = body || '!';
SELECT state();
ALTER TABLE t SET UNLOGGED;
UPDATE t SET body = noise(1, 300)::bytea WHERE id = 1;
ALTER TABLE t SET LOGGED;
SELECT state();

-- To heap and back
ALTER TABLE t SET ACCESS METHOD heap;
SELECT state();
BEGIN;
ALTER TABLE t SET ACCESS METHOD tde_heap;
DELETE FROM t WHERE id > 100;
ROLLBACK;
SELECT state();
ALTER TABLE t SET ACCESS METHOD tde_heap;
SELECT state();

-- Tablespaces. A write after each move needs the key of the new file
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE elsewhere LOCATION '';
ALTER TABLE t SET TABLESPACE elsewhere;
UPDATE t SET body = noise(2, 300)::bytea WHERE id = 2;
BEGIN;
ALTER TABLE t SET TABLESPACE pg_default;
DELETE FROM t WHERE id > 100;
ROLLBACK;
BEGIN;
SAVEPOINT moved;
ALTER TABLE t SET TABLESPACE pg_default;
ROLLBACK TO moved;
UPDATE t SET size = 0;
COMMIT;
\connect
UPDATE t SET body = noise(3, 300)::bytea WHERE id = 3;
BEGIN;
CREATE TABLE born_there (n int) TABLESPACE elsewhere;
INSERT INTO born_there VALUES (1);
ALTER TABLE ALL IN TABLESPACE elsewhere SET TABLESPACE pg_default;
INSERT INTO born_there VALUES (2);
COMMIT;
DROP TABLESPACE elsewhere;
UPDATE t SET size = -1 WHERE id = 4;
SELECT state(), digest('TABLE born_there');

-- TRUNCATE, undone and repeated
BEGIN;
TRUNCATE born_there;
INSERT INTO born_there VALUES (3);
SAVEPOINT emptied;
TRUNCATE born_there;
INSERT INTO born_there VALUES (4);
TRUNCATE born_there;
INSERT INTO born_there VALUES (5);
ROLLBACK TO emptied;
INSERT INTO born_there VALUES (6);
COMMIT;
TABLE born_there;

-- Partitions of both methods and with other column orders, and inheritance
CREATE TABLE parted (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (100);
CREATE TABLE middle PARTITION OF parted FOR VALUES FROM (100) TO (200) USING heap;
CREATE TABLE high (body text, id int NOT NULL);
INSERT INTO high VALUES (noise(1, 200), 250), ('misplaced', 5);
ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (200) TO (300);
DELETE FROM high WHERE id = 5;
ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (200) TO (300);
COPY parted (id) FROM PROGRAM 'seq 1 7 299';
UPDATE parted SET body = noise(id, 200) WHERE id % 5 = 0;
UPDATE parted SET id = (id + 100) % 300;
ANALYZE parted;
ALTER TABLE parted DETACH PARTITION low CONCURRENTLY;
SELECT relname, amname, digest('TABLE ' || relname), toast_values(relname::regclass)
    FROM methods WHERE relname IN ('low', 'middle', 'high') ORDER BY 1;
CREATE TABLE heir (extra int) INHERITS (low);
INSERT INTO heir VALUES (99, noise(1, 200), 1);
UPDATE low SET body = body || '!';
SELECT digest('TABLE low');

-- Materialized views
CREATE MATERIALIZED VIEW summary AS SELECT id, body FROM t WHERE id <= 40;
CREATE UNIQUE INDEX ON summary (id);
UPDATE t SET body = 'changed' WHERE id IN (1, 20);
DELETE FROM t WHERE id = 40;
REFRESH MATERIALIZED VIEW CONCURRENTLY summary;
SELECT amname, digest('TABLE summary'), toast_values('summary') FROM methods WHERE relname = 'summary';
REFRESH MATERIALIZED VIEW summary WITH NO DATA;
TABLE summary;
REFRESH MATERIALIZED VIEW summary;
SELECT digest('TABLE summary'), toast_values('summary'), checked_btrees('summary');

-- Temporary tables, with more pages than local buffers
\connect
SET temp_buffers = 100;
CREATE TEMP TABLE scratch AS SELECT g AS id, noise(g, 30 + g % 2 * 70) FROM generate_series(1, 600) g;
CREATE INDEX ON scratch (id);
UPDATE scratch SET id = -id WHERE id % 3 = 0;
CLUSTER scratch USING scratch_id_idx;
ALTER TABLE scratch ALTER id TYPE bigint;
VACUUM ANALYZE scratch;
SELECT amname, digest('TABLE scratch'), toast_values('scratch') FROM methods WHERE relname = 'scratch';
CREATE TEMP TABLE fleeting (body text UNIQUE) ON COMMIT DELETE ROWS;
BEGIN READ ONLY;
INSERT INTO fleeting VALUES (noise(1, 70));
SELECT digest('TABLE fleeting');
COMMIT;
SELECT count(*), toast_values('fleeting') FROM fleeting;
