-- A pgbench script. The balances always add up to zero.
\set from random(1, 250)
\set to random(251, 500)
\set dice random(1, 100)
BEGIN;
UPDATE accounts SET balance = balance - :dice, note = noise(:to::text, :dice) WHERE id = :from;
SAVEPOINT undone;
DELETE FROM accounts WHERE id = :to;
ROLLBACK TO undone;
UPDATE accounts SET balance = balance + :dice WHERE id = :to;
UPDATE archive SET note = reverse(note) WHERE id = :from * 8;
UPDATE converted SET changes = changes + 1, note = noise(:to::text, :dice) WHERE id = :from * 4;
INSERT INTO recent VALUES (:from, noise(:from::text, :dice));
DELETE FROM recent WHERE id = :to - 250;
\if :dice <= 50
INSERT INTO scratch_1 VALUES (:from, noise(:to::text, 70))
    ON CONFLICT (id) DO UPDATE SET note = excluded.note;
\elif :dice < 54
-- Small rows, enough to be spilled in packs.
INSERT INTO recent SELECT -g, :to FROM generate_series(1, 600) g;
DELETE FROM recent WHERE id < 0 AND (id % 100 <> 0 OR note <> (:to)::text);
\elif :dice > 97
-- Large enough to be streamed before its end.
INSERT INTO scratch_2 SELECT g, noise(:to::text, 70) FROM generate_series(1, 50) g
    ON CONFLICT (id) DO UPDATE SET note = excluded.note;
\endif
INSERT INTO journal VALUES ('write', txid_current());
\if :dice % 11 = 0
ROLLBACK;
\else
COMMIT;
\endif
