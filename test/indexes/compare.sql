-- A pgbench script: under one snapshot, an index must find what a sequential scan finds.
\set seed random(1, 1000000)
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT compare(:seed);
COMMIT;
