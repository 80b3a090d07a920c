# A row that moves to another partition cannot be followed, and says so.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY LIST (id);
    CREATE TABLE one PARTITION OF t FOR VALUES IN (1) USING tde_heap;
    CREATE TABLE two PARTITION OF t FOR VALUES IN (2) USING tde_heap;
    INSERT INTO t VALUES (1, 'first');
}
teardown { DROP TABLE t; }

session first
setup { BEGIN; }
step move { UPDATE t SET id = 2; }
step edit { UPDATE t SET note = 'edited'; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
step update { UPDATE t SET note = note || '!'; }
step delete { DELETE FROM t; }
step lock { SELECT * FROM t FOR KEY SHARE; }
step move_too { UPDATE t SET id = 2; }
step show { SELECT tableoid::regclass, * FROM t; }

permutation move update commit show
permutation move delete commit show
permutation move lock commit show
permutation move update rollback show
permutation edit move_too commit show
