-- A pgbench script: converts a table back as soon as it has been converted.
SELECT NOT EXISTS (SELECT FROM tde_heap.conversion_progress) AS is_idle \gset
\if :is_idle
BEGIN;
SELECT CASE amname WHEN 'heap' THEN tde_heap.encrypt(c.oid) ELSE tde_heap.decrypt(c.oid) END
    FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE relname = 'converted';
INSERT INTO journal VALUES ('conversion', txid_current());
COMMIT;
\endif
