# A writer that waited for another rechecks, and works on, the newest version of the row.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    CREATE TABLE t (id int PRIMARY KEY, n int, note text) USING tde_heap;
    INSERT INTO t VALUES (1, 10, 'one'), (2, 20, 'two');
    CREATE TABLE other USING tde_heap AS SELECT id, n AS bonus FROM t;
}
teardown { DROP TABLE t, other; }

session first
setup { BEGIN; }
step add { UPDATE t SET n = n + 1, note = note || '+' WHERE id = 1; }
step disqualify { UPDATE t SET n = 99 WHERE id = 1; }
step rekey { UPDATE t SET id = 3 WHERE id = 1; }
step remove { DELETE FROM t WHERE id = 1; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
step repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step update { UPDATE t SET n = n * 2 WHERE n < 15 RETURNING *; }
step by_ctid { UPDATE t SET n = n * 2 WHERE ctid >= '(0,0)' AND ctid < '(9,0)' AND id = 1 RETURNING *; }
step joined { UPDATE t SET n = n + bonus FROM other WHERE t.id = other.id AND t.id = 1 RETURNING *; }
step delete { DELETE FROM t WHERE n < 15 RETURNING *; }
step lock { SELECT * FROM t JOIN other USING (id) WHERE n < 15 FOR UPDATE OF t; }
step upsert { INSERT INTO t VALUES (1, 5) ON CONFLICT (id) DO UPDATE SET n = t.n + 5 RETURNING *; }
step ignore { INSERT INTO t VALUES (1, 5) ON CONFLICT DO NOTHING; }
step merge
{
    MERGE INTO t USING (VALUES (1)) v (id) ON t.id = v.id
        WHEN MATCHED AND n < 15 THEN UPDATE SET note = note || ' merged'
        WHEN MATCHED THEN DELETE;
}
step trigger
{
    CREATE TRIGGER redundant BEFORE UPDATE ON t
        FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
}
step end { COMMIT; }
step show { SELECT * FROM t ORDER BY id; }

permutation add add update commit show
permutation add update rollback show
permutation disqualify update commit show
permutation rekey update commit show
permutation remove update commit show
permutation add joined commit
permutation trigger add update commit
permutation add delete commit show
permutation disqualify delete commit show
permutation add lock commit
permutation disqualify lock commit
permutation add upsert commit
permutation remove upsert commit
permutation add merge commit show
permutation disqualify merge commit show
permutation repeatable add update commit end
permutation repeatable remove delete commit end
permutation repeatable add lock commit end
permutation repeatable add ignore commit end
permutation trigger add by_ctid commit show
