-- A pgbench script. Runs of rows come and go, so that pages are split, merged, deleted and reused.
\set id random(1, 4000)
\set run random(1, 150)
\set dice random(1, 100)
BEGIN;
SELECT pg_advisory_xact_lock(:id / 200), pg_advisory_xact_lock(:id / 200 + 1);
\if :dice <= 45
INSERT INTO t SELECT g, nullif(g % 7, 0), word(g + :dice), (g % 90 / 3.0)::numeric(9, 2)
    FROM generate_series(:id, :id + :run) g
    ON CONFLICT (id) DO UPDATE SET word = excluded.word;
\elif :dice <= 70
DELETE FROM t WHERE id BETWEEN :id AND :id + :run;
\else
UPDATE t SET few = :dice % 5, amount = round(amount, :dice % 4) WHERE id BETWEEN :id AND :id + :run;
\endif
\if :dice % 9 = 0
ROLLBACK;
\else
COMMIT;
\endif
