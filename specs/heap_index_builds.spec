# Index builds and rewrites beside other transactions.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    CREATE EXTENSION IF NOT EXISTS amcheck;
    -- Holds a concurrent build in its first scan, so that later writes are left to its second.
    CREATE FUNCTION gate(word text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(1);
        RETURN upper(word);
    END $$;
    CREATE TABLE t (id int PRIMARY KEY, word text) USING tde_heap;
    INSERT INTO t VALUES (1, 'one'), (2, 'two'), (3, 'three');
    CREATE TABLE unrelated ();
}
teardown { DROP TABLE t, unrelated; DROP FUNCTION gate; }

session writer
step close_gate { DO $$ BEGIN PERFORM pg_advisory_lock(1); END $$; }
step write
{
    INSERT INTO t VALUES (4, 'four'), (-1, 'one');
    UPDATE t SET word = 'deux' WHERE id = 2;
    DELETE FROM t WHERE id = 3;
}
step duplicate { INSERT INTO t VALUES (5, 'ONE'); }
step begin { BEGIN; }
step commit { COMMIT; }
step open_gate { DO $$ BEGIN PERFORM pg_advisory_unlock(1); END $$; }

session builder
setup { SET enable_seqscan = off; }
step concurrently { CREATE UNIQUE INDEX CONCURRENTLY i ON t (gate(word)) WHERE id > 0; }
step build { CREATE INDEX i ON t (gate(word)) WHERE id > 0; }
step reindex { REINDEX TABLE CONCURRENTLY t; }
step cluster { CLUSTER t USING t_pkey; }
step search { SELECT * FROM t WHERE gate(word) > '' AND id > 0 ORDER BY gate(word); }
step check { SELECT bt_index_parent_check('i', true); }

session reader
setup { SET enable_seqscan = off; }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE unrelated; }
step old_search { SELECT * FROM t WHERE gate(word) = 'TWO' AND id > 0; }
step old_rows { SELECT * FROM t ORDER BY id; }
step end { COMMIT; }

permutation close_gate concurrently write open_gate search check
permutation close_gate concurrently duplicate open_gate
permutation begin write concurrently commit search check
permutation build begin write reindex commit search check

# The build breaks a HOT chain, so the older snapshot must not use the index.
permutation snapshot write build old_search end search

# A rewrite keeps the versions that an older snapshot sees.
permutation snapshot write cluster old_rows end old_rows
