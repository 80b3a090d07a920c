# A write that loses a race leaves no TOAST value behind, and removes none that is in use.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    -- Holds an upsert after it has stored its row, and before it reaches the unique index.
    CREATE FUNCTION gate(id int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        IF current_setting('test.gated', true) = 'on' THEN
            PERFORM pg_advisory_xact_lock_shared(1);
        END IF;
        RETURN id;
    END $$;
    CREATE TABLE t (id int, n int, a text, b text) USING tde_heap;
    CREATE INDEX ON t (gate(id));
    CREATE UNIQUE INDEX ON t (id);
    ALTER TABLE t ALTER a SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
    INSERT INTO t VALUES (1, 0, repeat('a', 5000), repeat('b', 5000));
    CREATE FUNCTION toast_values(OUT n int) LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE 'SELECT count(DISTINCT chunk_id) FROM '
            || (SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass) INTO n;
    END $$;
}
teardown { DROP TABLE t; DROP FUNCTION gate, toast_values; }

session winner
setup { BEGIN; }
step replace { UPDATE t SET n = 1, a = repeat('w', 6000); }
step remove { DELETE FROM t; }
step close_gate { DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step insert { INSERT INTO t VALUES (2, 0, repeat('i', 5000)); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session loser
setup { SET test.gated = off; }
step same_column { UPDATE t SET a = a || 'l'; }
step other_column { UPDATE t SET b = repeat('l', 7000); }
step if_untouched { UPDATE t SET a = repeat('l', 7000) WHERE n = 0; }
step delete { DELETE FROM t; }
step delete_untouched { DELETE FROM t WHERE n = 0; }
step gated { SET test.gated = on; }
step ignore { INSERT INTO t VALUES (2, 0, repeat('l', 7000)) ON CONFLICT (id) DO NOTHING; }
step upsert
{
    INSERT INTO t VALUES (2, 0, repeat('l', 7000)) ON CONFLICT (id) DO UPDATE SET b = excluded.a;
}
step show { SELECT id, right(a, 2) a, length(a), right(b, 2) b, length(b) FROM t ORDER BY id; }
step count { SELECT toast_values(); }

permutation replace same_column commit show count
permutation replace same_column rollback show count
permutation replace other_column commit show count
permutation replace if_untouched commit show count
permutation remove other_column commit show count
permutation replace delete commit show count
permutation replace delete_untouched commit show count
permutation close_gate gated ignore insert commit show count
permutation close_gate gated upsert insert commit show count
