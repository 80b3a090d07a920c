-- The lock keeps out DDL, which is not safe for older snapshots on heap either. A swap may come
-- between the snapshot and the reading.
SELECT pg_advisory_lock_shared(0);
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT 1;
\sleep 100 ms
CALL compare();
COMMIT;
SELECT pg_advisory_unlock_shared(0);
