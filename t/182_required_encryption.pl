# With tde_heap.require_encryption, nothing makes plain user data.
use strict;
use warnings;

use Background qw(wait_until);
use Docs;
use Nodes qw(major_version);
use Policy qw(methods);
use PostgreSQL::Test::Utils;
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('required');
my $REFUSED = qr/42501: cannot .*\nDETAIL:  tde_heap.require_encryption is on/;

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sql(<<'SQL');
DROP PUBLICATION pub;
ALTER DATABASE db RESET default_table_access_method;
CREATE ROLE app CREATEDB;
ALTER DATABASE db OWNER TO app;
GRANT SET ON PARAMETER tde_heap.allow_plain_indexes TO app;
SET ROLE app;
CREATE TABLE secret (id int PRIMARY KEY, tags text[]) USING tde_heap;
CREATE TABLE open (id int PRIMARY KEY, tags text[]) USING heap;
CREATE TABLE tree (id int, tags text[]) PARTITION BY LIST (id);
CREATE TABLE branch (id int, tags text[]) PARTITION BY LIST (id);
CREATE TABLE leaf PARTITION OF branch DEFAULT USING heap;
CREATE TABLE tagged (id int PRIMARY KEY, tags text[]) USING heap;
CREATE INDEX ON tagged USING gin (tags);
CREATE MATERIALIZED VIEW secret_view USING tde_heap AS TABLE secret;
CREATE MATERIALIZED VIEW open_view USING heap AS TABLE secret;
CREATE UNIQUE INDEX ON secret_view (id);
CREATE UNIQUE INDEX ON open_view (id);
SELECT lo_create(4711);
SQL
my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
$node->command_ok([ qw(pg_dump --no-blobs --exclude-table=tagged), "--file=$dump", 'db' ], 'a dump that names heap');

my $plain_index = qr/0A000: index .* in the clear.*allow_plain_indexes has no effect/s;
my %refusals = (
    (   map { $_ => $REFUSED } 'CREATE TABLE new () USING heap',
        'CREATE TEMP TABLE new () USING heap',
        'CREATE TABLE new PARTITION OF tree DEFAULT USING heap',
        'CREATE TABLE new USING heap AS TABLE secret',
        'EXPLAIN ANALYZE CREATE TABLE new USING heap AS TABLE secret',
        'CREATE MATERIALIZED VIEW new USING heap AS TABLE secret',
        'CREATE SCHEMA repack; CREATE TABLE repack.table_1 ()',
        'ALTER TABLE secret SET ACCESS METHOD heap',
        'ALTER MATERIALIZED VIEW secret_view SET ACCESS METHOD heap',
        'ALTER TABLE tree ATTACH PARTITION open DEFAULT',
        'ALTER TABLE tree ATTACH PARTITION branch DEFAULT',
        'ALTER TABLE open INHERIT secret',
        'REFRESH MATERIALIZED VIEW open_view',
        'REFRESH MATERIALIZED VIEW CONCURRENTLY open_view',
        'CREATE INDEX ON open (tags)',
        'CREATE INDEX ON branch (tags)',
        'ALTER TABLE open ADD UNIQUE (tags)',
        'SELECT lo_creat(-1)',
        "SELECT lo_from_bytea(0, 'x')",
        "SELECT lo_put(4711, 0, 'x')",
        "SELECT lowrite(lo_open(4711, 131072), 'x')"),
    map { ("SET tde_heap.allow_plain_indexes = on; $_" => $plain_index) } 'CREATE INDEX ON secret USING gin (tags)',
    'ALTER TABLE tagged SET ACCESS METHOD tde_heap');
$refusals{'ALTER TABLE secret SET ACCESS METHOD DEFAULT'} = $REFUSED if major_version($node) >= 17;

is($node->psql('db', join '', map { "BEGIN; SET ROLE app; $_; ROLLBACK;" } sort keys %refusals),
    0, 'control: all that will be refused works');
my $early = $node->background_psql('db', on_error_stop => 0);
is($early->query_safe('SHOW tde_heap.require_encryption'), 'off', 'a session from before');

Docs->new('enforcement', clinic => 'db')->sql($node, 'db', 'Requiring encryption');
fails_like($node, 'db', "SET ROLE app; $_", $refusals{$_}) for sort keys %refusals;
fails_like($node, 'db', "SET ROLE app; $_", qr/42501: permission denied to set parameter/)
  for 'SET tde_heap.require_encryption = off', 'ALTER DATABASE db RESET tde_heap.require_encryption';
fails_like($node, 'db', 'SET ROLE app; ALTER DATABASE db RESET ALL; CREATE TABLE new () USING heap', $REFUSED);
fails_like($node, 'db', "\\lo_import $dump", $REFUSED, "a superuser's client cannot import a large object");

sql(<<'SQL');
SET ROLE app;
SET default_table_access_method = heap;
CREATE TABLE new_a (id serial PRIMARY KEY, body text);
CREATE TABLE new_b AS TABLE open;
SELECT * INTO new_c FROM open;
EXPLAIN ANALYZE SELECT * INTO new_d FROM open;
CREATE MATERIALIZED VIEW new_e AS TABLE open;
CREATE TABLE new_f PARTITION OF tree FOR VALUES IN (1);
CREATE TABLE new_g (LIKE open INCLUDING ALL);
PREPARE query AS TABLE open;
CREATE TABLE new_h AS EXECUTE query;
SQL
is(methods($node, 'db', "relname ~ '^new_'"), join(' ', map { "new_$_:tde_heap" } 'a' .. 'h'),
    'a table that names no method is encrypted');
is($node->psql('db', <<'SQL'), 0, 'what exists can be used, maintained and converted');
CREATE EXTENSION pg_trgm;
SET ROLE app;
INSERT INTO open VALUES (1);
VACUUM FULL open, secret;
REINDEX TABLE CONCURRENTLY open;
ALTER TABLE tagged ALTER id TYPE bigint;
ALTER TABLE tree ATTACH PARTITION secret DEFAULT;
REFRESH MATERIALIZED VIEW CONCURRENTLY secret_view;
REFRESH MATERIALIZED VIEW open_view WITH NO DATA;
ALTER TABLE open SET ACCESS METHOD tde_heap;
SELECT lo_get(4711), lo_unlink(4711);
RESET ROLE;
VACUUM FULL pg_class;
SET tde_heap.require_encryption = off;
CREATE TABLE exception () USING heap;
SQL

subtest 'open sessions' => sub {
    my $late = $node->background_psql('db', on_error_stop => 0);
    my $try = sub {
        my ($session) = @_;
        return $session->query(<<'SQL');
SET client_min_messages = error;
DO $$ BEGIN CREATE TEMP TABLE tried () USING heap; DROP TABLE tried; SET my.result = 'made';
      EXCEPTION WHEN insufficient_privilege THEN SET my.result = 'refused'; END $$;
SELECT current_setting('tde_heap.require_encryption'), current_setting('my.result');
SQL
    };
    is(scalar $try->($_), 'on|refused', 'obey at once') for $early, $late;
    sql('ALTER DATABASE db RESET tde_heap.require_encryption');
    is(scalar $try->($_), 'off|made', 'and are let off at once') for $early, $late;
    sql('BEGIN; ALTER DATABASE db SET tde_heap.require_encryption = on; SELECT count(*) FROM secret; ROLLBACK');
    is(scalar $try->($early), 'off|made', 'a change that is rolled back is none');
    sql('ALTER DATABASE db SET tde_heap.require_encryption = yes');
    $_->quit for $early, $late;
};

$node->safe_psql('postgres', 'SET ROLE app; CREATE DATABASE copy TEMPLATE db');
fails_like($node, 'copy', 'CREATE TABLE new () USING heap', $REFUSED, "a template's copy has its requirement");

subtest 'for a cluster' => sub {
    $node->safe_psql('postgres', 'ALTER SYSTEM SET tde_heap.require_encryption = on; CREATE DATABASE restored');
    $node->reload;
    wait_until($node, 'postgres', "SELECT current_setting('tde_heap.require_encryption')::bool");
    fails_like($node, 'restored', 'CREATE TABLE t ()',
        qr/42704: .*lacks the extension\nDETAIL: .*tde_heap.require_encryption is on/);
    $node->safe_psql('restored', "SET tde_heap.initial_principal_key = main;\n\\i $dump");
    is(methods($node, 'restored'), join(' ', map { "$_:tde_heap" } qw(leaf open open_view secret secret_view)),
        'a dump is restored encrypted');
    $node->safe_psql('postgres', 'ALTER DATABASE postgres SET tde_heap.require_encryption = off');
    is($node->psql('postgres', 'CREATE TABLE t () USING heap'), 0, 'a database can be exempt');
};

$node->safe_psql('postgres', 'CREATE DATABASE converted');
$node->safe_psql('converted', <<'SQL');
CREATE EXTENSION tde_heap CASCADE;
SELECT tde_heap.set_principal_key('main');
SET tde_heap.require_encryption = off;
CREATE TABLE t USING heap AS SELECT generate_series(1, 5000) AS id;
ALTER TABLE t ADD PRIMARY KEY (id);
ALTER DATABASE converted SET tde_heap.require_encryption = on;
SELECT tde_heap.encrypt_all();
SQL
ok($node->poll_query_until('converted', 'SELECT bool_and(encrypted) FROM tde_heap.coverage'),
    'a conversion goes ahead although spills are refused');

done_testing();
