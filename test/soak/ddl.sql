-- A pgbench script. Every change leaves the subscriber's tables fit to receive.
\set dice random(1, 11)
\set scratch random(1, 2)
\if :dice = 1
VACUUM FULL accounts;
\elif :dice = 2
ALTER TABLE accounts ALTER balance TYPE bigint;
ALTER TABLE accounts ALTER balance TYPE int;
\elif :dice = 3
ALTER TABLE accounts DROP IF EXISTS passing;
ALTER TABLE accounts ADD passing int DEFAULT 1;
\elif :dice = 4
TRUNCATE recent;
\elif :dice = 5
BEGIN;
TRUNCATE scratch_:scratch;
DROP TABLE scratch_:scratch;
CREATE TABLE scratch_:scratch (id int PRIMARY KEY, note text);
INSERT INTO scratch_:scratch VALUES (0, noise('first', 100));
COMMIT;
\elif :dice = 6
BEGIN;
DROP TABLE archive;
ROLLBACK;
\elif :dice = 7
REINDEX TABLE accounts;
\elif :dice = 8
DROP INDEX IF EXISTS by_balance;
CREATE INDEX by_balance ON accounts (balance);
\elif :dice = 9
BEGIN;
ALTER TABLE recent SET ACCESS METHOD heap;
ALTER TABLE recent SET ACCESS METHOD tde_heap;
COMMIT;
\elif :dice = 10
VACUUM;
\else
-- Lets the slot move on, and so retired keys be erased.
CHECKPOINT;
\endif
INSERT INTO journal VALUES ('DDL', txid_current());
