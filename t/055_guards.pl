# What ordinary users may do, and what not even a superuser can do to the keys by accident.
use strict;
use warnings;

use Slot;
use TdeHeap qw(encrypted_node keyring_path fails_like create_samples contents);
use Test::More;

my $node = encrypted_node('guarded', conf => 'allow_in_place_tablespaces = on');
my $store = 'tde_heap.key_store';
my $keys = "SELECT * FROM tde_heap.keys WHERE state = 'active' ORDER BY key_id";

$node->safe_psql('db', <<'SQL');
CREATE ROLE alice;
ALTER DATABASE db OWNER TO alice;
CREATE TABLESPACE elsewhere LOCATION '';
GRANT CREATE ON TABLESPACE elsewhere TO alice;
SQL
is($node->safe_psql('db', <<'SQL'), "3200\n3200", 'an ordinary user makes and uses tables');
SET SESSION AUTHORIZATION alice;
CREATE TABLE own (id int PRIMARY KEY, large text) USING tde_heap;
TRUNCATE own;
INSERT INTO own VALUES (1, noise('own', 100));
ALTER TABLE own SET TABLESPACE elsewhere;
VACUUM FULL own;
CREATE TEMP TABLE scratch USING tde_heap AS TABLE own;
SELECT length(large) FROM own UNION ALL SELECT length(large) FROM scratch;
SQL
is( $node->safe_psql('db', "SELECT relation FROM tde_heap.keys WHERE state = 'active'"),
    'own', 'which have keys');

create_samples($node, 'db');
my ($rows, $stored_keys) = (contents($node, 'db'), $node->safe_psql('db', $keys));

fails_like($node, 'db', "SET SESSION AUTHORIZATION alice; $_", qr/42501/, "the owner cannot: $_")
  for "SELECT tde_heap.set_principal_key('hers')", "SELECT tde_heap.create_principal_key('hers')",
  'SELECT tde_heap.stored_keys()', 'TABLE tde_heap.keys', "DELETE FROM $store",
  "DROP MATERIALIZED VIEW $store",
  'DROP EXTENSION tde_heap CASCADE', 'DROP SCHEMA tde_heap CASCADE', 'CREATE TABLE tde_heap.t ()',
  'SHOW tde_heap.keyring_file', 'SET tde_heap.initial_principal_key = main';
is($node->safe_psql('db', <<'SQL'), 't|restore_attribute_stats|0', 'only a stand-in is open to all, and none trusts search_path');
SELECT count(*) > 10, string_agg(proname, ' ') FILTER (WHERE has_function_privilege('public', p.oid, 'EXECUTE')),
       count(*) FILTER (WHERE lanname <> 'c' AND proconfig[1] IS DISTINCT FROM 'search_path=pg_catalog, pg_temp'
           AND NOT (prokind = 'p' AND prosrc ~ '\nBEGIN\s+SET LOCAL search_path = pg_catalog, pg_temp;'))
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE pronamespace IN ('tde_heap'::regnamespace, 'tdeoutput'::regnamespace)
SQL
fails_like($node, 'db', <<'SQL', qr/42501: must be owner/, 'a grantee repairs only her own tables');
BEGIN;
GRANT EXECUTE ON FUNCTION tde_heap.discard_damaged_row TO alice;
SET SESSION AUTHORIZATION alice;
SELECT tde_heap.discard_damaged_row('documents', '(0,1)');
SQL
fails_like($node, 'db', "SET SESSION AUTHORIZATION alice; TABLE $store", qr/42501/);

fails_like($node, 'db', $_, qr/42809/)
  for "DELETE FROM $store", "TRUNCATE $store", "INSERT INTO $store VALUES ('')",
  "UPDATE $store SET payload = ''";
fails_like($node, 'db', $_, qr/0A000/)
  for "ALTER MATERIALIZED VIEW $store RENAME TO other", "ALTER TABLE $store RENAME TO other",
  "ALTER MATERIALIZED VIEW $store SET SCHEMA public", 'ALTER SCHEMA tde_heap RENAME TO other',
  "ALTER MATERIALIZED VIEW $store SET TABLESPACE elsewhere",
  "ALTER MATERIALIZED VIEW $store SET ACCESS METHOD tde_heap",
  'ALTER MATERIALIZED VIEW ALL IN TABLESPACE pg_default SET TABLESPACE elsewhere',
  "ALTER EXTENSION tde_heap DROP MATERIALIZED VIEW $store",
  "DO \$\$ BEGIN ALTER TABLE $store RENAME TO other; END \$\$";
$node->safe_psql('db', "DO \$\$ BEGIN REFRESH MATERIALIZED VIEW $store WITH NO DATA; END \$\$");
fails_like($node, 'db', $_, qr/2BP01/)
  for "DROP MATERIALIZED VIEW $store", 'DROP SCHEMA tde_heap CASCADE', 'DROP EXTENSION tde_heap',
  'DROP EXTENSION tde_heap CASCADE', 'DROP EXTENSION tdeoutput CASCADE',
  'DROP ACCESS METHOD tde_heap CASCADE';
is($node->safe_psql('db', $keys), $stored_keys, 'the keys are as they were');

# A slot reads the key store's file as of its own time, so that file must stay.
my $slot = Slot->create($node, 'db', 'pgoutput');
$node->safe_psql('db', <<"SQL");
INSERT INTO own VALUES (2, 'lagging');
DELETE FROM own WHERE id = 2;
VACUUM (FULL, ANALYZE) $store;
VACUUM FREEZE $store;
SQL
is(contents($node, 'db'), $rows, 'maintenance of the key store harms no table');
$node->safe_psql('db', 'DROP TABLE own, documents, parted CASCADE');
fails_like(
    $node, 'db',
    'DROP EXTENSION tde_heap',
    qr/2BP01: .*slot db_pgoutput/s,
    'a slot keeps the extension');
like("@{ $slot->lines }", qr/INSERT public\.own .*'lagging'/, 'and still decodes');

is($node->safe_psql('db', <<'SQL'), "\n\n1", 'then it can be dropped, and made again at once');
SELECT pg_drop_replication_slot('db_pgoutput');
CREATE TABLE last AS SELECT 0;
DROP TABLE last;
DROP EXTENSION tde_heap;
CREATE EXTENSION tde_heap;
SELECT tde_heap.set_principal_key('main');
CREATE TABLE again AS SELECT 1;
TABLE again;
SQL

my $keyring = keyring_path($node);
rename $keyring, "$keyring.away" or BAIL_OUT("rename: $!");
fails_like($node, 'db', "SELECT tde_heap.${_}_principal_key('next')", qr/58030/) for qw(create set);
ok(!-e $keyring, 'no new keyring takes the place of one that has gone astray');
rename "$keyring.away", $keyring or BAIL_OUT("rename: $!");

# The index's expression runs while the refresh's temporary tables exist.
my (undef, undef, $notices) = $node->psql('db', <<'SQL');
CREATE FUNCTION note_methods(n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
    RAISE NOTICE 'methods: %.', (SELECT string_agg(amname, ' ') FROM pg_class
        JOIN pg_am a ON a.oid = relam WHERE relpersistence = 't' AND relkind = 'r');
    RETURN n;
END $$;
CREATE MATERIALIZED VIEW changing AS SELECT txid_current() AS n;
CREATE UNIQUE INDEX ON changing (n);
CREATE INDEX ON changing (note_methods(n));
SET default_table_access_method = heap;
REFRESH MATERIALIZED VIEW CONCURRENTLY changing;
SQL
like($notices, qr/methods: tde_heap tde_heap\./, 'a concurrent refresh encrypts its work tables');

like($node->safe_psql('postgres', <<'SQL'), qr/^\d+$/, 'a look-alike is not taken for the key store');
CREATE EXTENSION tdeoutput;
CREATE EXTENSION citext;
CREATE SCHEMA tde_heap;
CREATE TABLE tde_heap.key_store AS SELECT 1 AS n;
ALTER EXTENSION citext ADD TABLE tde_heap.key_store;
SELECT count(*) FROM tdeoutput.check();
SQL

done_testing();
