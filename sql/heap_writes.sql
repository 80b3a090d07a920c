-- Statements that write and lock rows.
\i test/heap_setup.sql
CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n < 1000), body text,
                twice int GENERATED ALWAYS AS (n * 2) STORED);
INSERT INTO t VALUES (1, 1, 'one'), (2, NULL, NULL), (3, 3, noise(3, 200))
    RETURNING ctid, tableoid::regclass, xmin = pg_current_xact_id()::xid, id, twice, md5(body);
UPDATE t SET n = 5 WHERE id > 1 RETURNING ctid, id, twice, md5(body);
INSERT INTO t VALUES (1, 1, 'duplicate');
UPDATE t SET n = 1000;
DELETE FROM t WHERE id = 3 RETURNING ctid, id, md5(body);

-- A statement that meets one row twice
UPDATE t SET n = n + 1 FROM generate_series(1, 3) RETURNING id, n;
WITH gone AS (DELETE FROM t WHERE id = 2 RETURNING *) INSERT INTO t SELECT id + 10, n FROM gone;
INSERT INTO t VALUES (7, 1), (7, 2) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
MERGE INTO t USING (VALUES (1), (1)) v (id) ON t.id = v.id WHEN MATCHED THEN DELETE;

-- Upserts and MERGE
INSERT INTO t VALUES (1, 0, 'ignored'), (4, 4, noise(4, 200)) ON CONFLICT DO NOTHING RETURNING id;
INSERT INTO t VALUES (4, 10, 'unused'), (5, 5, 'five'), (1, 0, 'filtered')
    ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n WHERE t.id > 1
    RETURNING id, n, md5(body), xmax = 0;
MERGE INTO t USING (VALUES (4), (5), (6)) v (id) ON t.id = v.id
    WHEN MATCHED AND t.id = 5 THEN DELETE
    WHEN MATCHED THEN UPDATE SET body = body || '!'
    WHEN NOT MATCHED THEN INSERT VALUES (v.id, 6, noise(6, 200));
SELECT id, n, twice, md5(body), toast_values('t') FROM t ORDER BY id;

-- Row locks, savepoints and command ids
BEGIN;
SELECT id, md5(body) FROM t WHERE id = 4 FOR KEY SHARE;
SAVEPOINT a;
SELECT id, n FROM t ORDER BY id FOR SHARE;
SELECT id, n FROM t WHERE id = 6 FOR NO KEY UPDATE NOWAIT;
INSERT INTO t VALUES (8, 8, 'eight');
DECLARE earlier CURSOR FOR SELECT id, n FROM t WHERE id = 8;
UPDATE t SET n = 9 WHERE id IN (4, 8);
FETCH earlier;
ROLLBACK TO a;
SELECT id, n, xmax <> 0 FROM t WHERE id IN (4, 8) FOR UPDATE SKIP LOCKED;
COMMIT;

-- Foreign keys
CREATE TABLE child (id int, cascading int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE,
                    nulled int REFERENCES t ON DELETE SET NULL,
                    deferred int REFERENCES t DEFERRABLE INITIALLY DEFERRED);
INSERT INTO child VALUES (1, 1, 4, NULL), (2, 6, NULL, 12);
INSERT INTO child VALUES (3, 99);
UPDATE t SET id = 100 WHERE id = 1;
DELETE FROM t WHERE id = 4;
DELETE FROM t WHERE id = 12;
BEGIN;
INSERT INTO child VALUES (4, NULL, NULL, 98);
UPDATE child SET id = 5 WHERE id = 4;
COMMIT;
BEGIN;
INSERT INTO child VALUES (4, NULL, NULL, 98);
DELETE FROM child WHERE id = 4;
DELETE FROM t WHERE id = 6;
COMMIT;
TABLE child;
DROP TABLE child;

-- Triggers
CREATE TABLE audit (n serial, what text);
CREATE FUNCTION before_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.n := NEW.n + coalesce(OLD.n, 100);
    RETURN CASE WHEN NEW.id <> 22 THEN NEW END;
END $$;
CREATE FUNCTION after_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit (what) VALUES (concat_ws(' ', TG_OP, OLD.n, md5(OLD.body), NEW.n, md5(NEW.body)));
    RETURN NULL;
END $$;
CREATE FUNCTION after_statement() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit (what)
        SELECT concat_ws(' ', 'transition', o.n, md5(o.body), n.n, md5(n.body))
        FROM old_rows o JOIN new_rows n USING (id) ORDER BY id;
    RETURN NULL;
END $$;
CREATE TRIGGER a BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION before_row();
CREATE CONSTRAINT TRIGGER b AFTER INSERT OR UPDATE OR DELETE ON t INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION after_row();
CREATE TRIGGER c AFTER UPDATE ON t REFERENCING OLD TABLE old_rows NEW TABLE new_rows
    EXECUTE FUNCTION after_statement();
BEGIN;
INSERT INTO t VALUES (20, 1, noise(20, 200)), (21, 2, 'short'), (22, 3, 'suppressed');
UPDATE t SET n = 1, body = noise(id, 100) WHERE id IN (20, 21);
DELETE FROM t WHERE id = 20;
COMMIT;
SELECT what FROM audit ORDER BY n;
CREATE TRIGGER redundant BEFORE UPDATE ON audit
    FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
UPDATE audit SET n = greatest(n, 2) RETURNING n;

-- COPY: in batches, frozen, failing, and out
CREATE TABLE loaded (id int PRIMARY KEY, body text, large text DEFAULT noise(0, 100));
COPY loaded (id, body) FROM stdin;
1	one
2	\N
\.
COPY loaded (id) FROM stdin;
3
1
\.
COPY loaded (id, body) TO stdout;
BEGIN;
TRUNCATE loaded;
COPY loaded (id) FROM PROGRAM 'seq 1500' (FREEZE);
COMMIT;
SELECT digest('TABLE loaded'), toast_values('loaded'), checked_btrees('loaded');

-- The narrowest and the widest rows
CREATE TABLE nothing ();
INSERT INTO nothing SELECT FROM generate_series(1, 500);
VACUUM FULL nothing;
SELECT count(*) FROM nothing;
\set ECHO none
SELECT format('CREATE TABLE wide (%s)', string_agg('c' || g || ' int', ','))
    FROM generate_series(1, 1600) g \gexec
\set ECHO all
INSERT INTO wide (c1, c1600) VALUES (1, 1600);
UPDATE wide SET c800 = c1600 / 2 RETURNING c1, c2, c800, c1600;
