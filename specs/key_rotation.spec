# A rotation misses no key that is being made, and holds up no reader or writer.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    SELECT tde_heap.create_principal_key('second'), tde_heap.create_principal_key('third');
    CREATE TABLE t USING tde_heap AS SELECT 'old row' AS note;
}
teardown { SET client_min_messages = warning; DROP TABLE IF EXISTS t, made; }

session rotator
setup { BEGIN; }
step rotate { SELECT tde_heap.set_principal_key('second'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session user
step begin { BEGIN; }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t; }
step create { CREATE TABLE made USING tde_heap AS TABLE t; }
step truncate { TRUNCATE t; }
step use { INSERT INTO t VALUES ('new row'); }
step read { TABLE t; }
step rotate_too { SELECT tde_heap.set_principal_key('third'); }
step end { COMMIT; }
step wrapping { SELECT DISTINCT principal_key FROM tde_heap.keys; }

permutation rotate use read commit use read wrapping
permutation rotate create commit wrapping
permutation rotate create rollback wrapping
permutation rotate truncate commit use read wrapping
permutation begin create rotate end commit wrapping
permutation snapshot rotate commit create use end wrapping
permutation rotate rotate_too commit read wrapping
permutation snapshot rotate commit rotate_too end read wrapping
