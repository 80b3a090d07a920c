-- A pgbench script. One client at a time maintains the table.
\set dice random(1, 10)
SELECT pg_try_advisory_lock(-1)::int AS is_mine \gset
\if :is_mine = 1
\if :dice <= 6
VACUUM t;
\elif :dice <= 8
SELECT tde_heap.rekey('t') WHERE NOT EXISTS (TABLE tde_heap.rekey_progress);
\elif :dice = 9
SELECT count(bt_index_check(indexrelid)::text) FROM pg_index WHERE indrelid = 't'::regclass AND indisvalid;
\else
REINDEX INDEX CONCURRENTLY by_word;
\endif
SELECT pg_advisory_unlock(-1);
\endif
