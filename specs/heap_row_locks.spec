# Lock modes follow the columns that change, and locks survive updates and savepoints.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE, n int) USING tde_heap;
    CREATE INDEX ON parent (n);
    CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE) USING tde_heap;
    INSERT INTO parent VALUES (1, 'a', 0), (2, 'b', 0);
}
teardown { DROP TABLE child, parent; }

session locker
setup { BEGIN; }
step refer { INSERT INTO child VALUES (1); }
step share { SELECT * FROM parent WHERE id = 1 FOR SHARE; }
step savepoint { SAVEPOINT s; }
step own_delete { DELETE FROM parent WHERE id = 1; }
step own_update { UPDATE parent SET n = 7 WHERE id = 1; }
step undo { ROLLBACK TO s; }
step release { COMMIT; }

session writer
setup { BEGIN; }
step snapshot { SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM child; }
step non_key { UPDATE parent SET n = n + 1 WHERE id = 1; }
step same_key { UPDATE parent SET id = 1, code = 'a' WHERE id = 1; }
step key { UPDATE parent SET code = 'z' WHERE id = 1; }
step delete { DELETE FROM parent WHERE id = 1; }
step commit { COMMIT; }

session observer
step skip { SELECT * FROM parent ORDER BY id FOR UPDATE SKIP LOCKED; }
step nowait { SELECT * FROM parent ORDER BY id FOR NO KEY UPDATE NOWAIT; }
step children { TABLE child; }

# A key-share lock blocks only a change of key, and is carried to the new version.
permutation refer non_key same_key commit skip nowait release skip
permutation non_key refer commit skip release
permutation refer key release commit
permutation key refer commit release children
permutation delete refer commit release children
permutation refer delete release commit children
permutation share non_key release commit

# The cascade finds a row that the snapshot cannot see.
permutation snapshot refer release delete commit children

# Undoing a subtransaction's write leaves the lock that its parent took.
permutation share savepoint own_update undo nowait non_key release commit
permutation refer savepoint own_delete non_key undo commit skip release
