# Serializable transactions notice conflicts through each way of reading and writing.

setup
{
    SET client_min_messages = warning;
    CREATE EXTENSION IF NOT EXISTS tde_heap CASCADE;
    SELECT tde_heap.set_principal_key('main');
    CREATE TABLE duty (id int PRIMARY KEY, on_call bool) USING tde_heap;
    INSERT INTO duty VALUES (1, true), (2, true);
}
teardown { DROP TABLE duty; }

session a
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off; }
step a_scan { SELECT count(*) FROM duty WHERE on_call; }
step a_other { SELECT * FROM duty WHERE id = 2; }
step a_position { SELECT * FROM duty WHERE ctid = '(0,2)'; }
step a_update { UPDATE duty SET on_call = false WHERE id = 1; }
step a_delete { DELETE FROM duty WHERE id = 1; }
step a_insert { INSERT INTO duty VALUES (3, true); }
step a_create { CREATE TABLE made_by_a USING tde_heap AS SELECT 1; DROP TABLE made_by_a; }
step a_commit { COMMIT; }

session b
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off; }
step b_scan { SELECT count(*) FROM duty WHERE on_call; }
step b_other { SELECT * FROM duty WHERE id = 1; }
step b_update { UPDATE duty SET on_call = false WHERE id = 2; }
step b_insert { INSERT INTO duty VALUES (4, true) ON CONFLICT DO NOTHING; }
step b_create { CREATE TABLE made_by_b USING tde_heap AS SELECT 1; DROP TABLE made_by_b; }
step b_commit { COMMIT; }

# Write skew
permutation a_scan b_scan a_update b_update a_commit b_commit
permutation a_update b_update a_scan b_scan a_commit b_commit
permutation a_other b_other a_delete b_update a_commit b_commit
permutation a_position b_other a_update b_update a_commit b_commit
permutation a_scan b_scan a_insert b_insert a_commit b_commit

# No conflict: not between different rows, and not through reading and adding keys.
permutation a_update b_update a_commit b_commit
permutation a_create b_create a_create b_create a_commit b_commit
