-- A pgbench script: a rotation to either provider that destroys the old principal key, or a re-keying.
\set dice random(1, 6)
\if :dice <= 2
SELECT quote_literal(principal_key) AS old, key_provider AS old_provider
    FROM tde_heap.keys WHERE relation = 'journal'::regclass LIMIT 1 \gset
SELECT set_config('tde_heap.key_provider', (ARRAY['file', 'vault'])[:dice], false);
BEGIN;
SELECT tde_heap.set_principal_key('key ' || txid_current());
INSERT INTO journal VALUES ('rotation', txid_current());
COMMIT;
SET tde_heap.key_provider = :old_provider;
SELECT tde_heap.destroy_principal_key(:old);
INSERT INTO journal VALUES ('destruction', txid_current());
\else
SELECT (ARRAY['accounts', 'archive', 'journal', 'scratch_1'])[:dice - 2] AS name \gset
SELECT count(*) AS running FROM tde_heap.rekey_progress WHERE relation = ':name'::regclass \gset
\if :running = 0
BEGIN;
LOCK :name IN ACCESS SHARE MODE;
SELECT tde_heap.rekey(':name');
INSERT INTO journal VALUES ('re-keying', txid_current());
COMMIT;
\elif :dice = 3
SELECT tde_heap.cancel_rekey('accounts');
\endif
\endif
