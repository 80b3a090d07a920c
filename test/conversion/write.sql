\set id random(1, 600)
\set kind random(1, 9)
\set salt random(1, 1000000)
BEGIN;
CALL write(:id, :kind, :salt);
\if :salt % 50 = 0
\sleep 20 ms
\endif
\if :salt % 10 = 1
ROLLBACK;
\else
COMMIT;
\endif
