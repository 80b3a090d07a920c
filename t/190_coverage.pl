# tde_heap.coverage lists all that holds user data, and its remedies mend what they are for.
use strict;
use warnings;

use Docs;
use Indexes qw(create_plain_btree);
use Keys qw(active_key finish_rekeying);
use Nodes qw(new_standby);
use TdeHeap qw(encrypted_node fails_like);
use Test::More;

my $node = encrypted_node('covered');

sub sql { my ($sql) = @_; return $node->safe_psql('db', $sql) }

sub listed {
    my ($columns, $condition) = @_;
    return sql("SET ROLE auditor; SELECT $columns FROM tde_heap.coverage WHERE $condition ORDER BY object COLLATE \"C\", kind");
}

sql('CREATE ROLE auditor IN ROLE pg_monitor; CREATE ROLE stranger');
is(listed('*', 'true'), '', "neither the server's relations nor ours are user data");
fails_like($node, 'db', "SET ROLE stranger; $_", qr/42501/) for 'TABLE tde_heap.coverage', 'SELECT tde_heap.covered_objects()';

my $schema = <<'SQL';
CREATE SCHEMA :schema;
SET search_path = :schema;
CREATE TABLE t (id int PRIMARY KEY, v text);
INSERT INTO t SELECT g, g % 3 FROM generate_series(1, 50) g;
CREATE STATISTICS s ON id, v FROM t;
CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id);
CREATE TABLE "it's" PARTITION OF root DEFAULT;
INSERT INTO root SELECT id FROM t;
CREATE MATERIALIZED VIEW m AS TABLE t;
CREATE VIEW no_data AS TABLE t;
ANALYZE t, root;
SQL
sql("\\set schema plain\nSET default_table_access_method = heap; $schema");
sql("\\set schema sealed\n$schema");

my $objects = <<'ROWS' =~ s/\n\z//r;
X."it's"|column statistics|Y
X."it's"|partition|Y
X."it's_pkey"|index|Y
X.m|materialized view|Y
X.root|column statistics|Y
X.s|statistics|Y
X.t|column statistics|Y
X.t|table|Y
X.t_pkey|index|Y
ROWS
is(listed('object, kind, encrypted', "object ~ '^plain'"), $objects =~ s/X/plain/gr =~ s/Y/f/gr, 'plain objects');
is(listed('object, kind, encrypted', "object ~ '^sealed'"), $objects =~ s/X/sealed/gr =~ s/Y/t/gr, 'encrypted ones');
is( listed('object', "encrypted <> (key_id IS NOT NULL AND since IS NOT NULL AND principal_key = 'main') OR encrypted <> (remedy IS NULL)"),
    '', 'the one kind has a key and a date, and the other a remedy');
is( listed('remedy', "object ~ '^plain..it' AND kind <> 'column statistics'"),
    join("\n", (q{SELECT tde_heap.encrypt('plain."it''s"')}) x 2), 'which quotes its names');
is(scalar(split /\n/, Docs->new('audit')->sql($node, 'db', 'Coverage')), 9, "the manual's query shows them");

my $query = "object = 'sealed.t' AND kind = 'table'";
is(listed('key_id', $query), active_key($node, 'db', 'sealed.t'), 'the key is the active one');
my $before = sql('SELECT now()');
is(listed("since < '$before'", $query), 't', 'and is dated');
sql("SELECT tde_heap.rekey('sealed.t')");
finish_rekeying($node, 'db');
is(listed("key_id, since > '$before'", $query), active_key($node, 'db', 'sealed.t') . '|t', 'a re-keying changes both');

sql(<<'SQL');
DROP MATERIALIZED VIEW plain.m;
DROP TABLE plain.root;
ALTER TABLE plain.t SET ACCESS METHOD tde_heap;
SET tde_heap.allow_plain_indexes = on;
CREATE INDEX hashed ON sealed.root USING hash (id);
CREATE TABLE ranges (r int4range, EXCLUDE USING gist (r WITH &&));
CREATE TABLE words (word text);
SQL
create_plain_btree($node, 'old_btree', 'words', 'word', 'db');
is(listed('kind, remedy', 'NOT encrypted'), <<'ROWS' =~ s/\n\z//r, 'what is plain about encrypted tables');
old statistics|SELECT tde_heap.scrub_statistics()
index|REINDEX INDEX CONCURRENTLY public.old_btree
index|ALTER TABLE public.ranges DROP CONSTRAINT ranges_r_excl
index|DROP INDEX sealed.hashed
ROWS
sql('SELECT remedy FROM tde_heap.coverage WHERE NOT encrypted \gexec');
is(listed('object', 'encrypted IS NOT TRUE'), '', 'goes with those remedies');

my $writer = $node->background_psql('db');
$writer->query_safe("BEGIN; INSERT INTO words VALUES ('late')");
fails_like($node, 'db', "SET lock_timeout = '50ms'; CREATE INDEX CONCURRENTLY unbuilt ON words (word)", qr/55P03/);
$writer->quit;
is(listed('object, note', 'encrypted IS NULL'), 'public.unbuilt|It has not been built.', 'an index that holds nothing yet');
sql('DROP INDEX unbuilt');

sql("SELECT lo_from_bytea(4242, 'secret'); CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY)");
my $session = $node->background_psql('db');
$session->query_safe('CREATE TEMP TABLE scratch (id int) USING heap; CREATE TEMP TABLE safe (id int)');
is(listed('kind, remedy, note IS NOT NULL', 'NOT encrypted'), "large objects||t\ntemporary table||t", 'no statement mends these');
$session->query_safe('DISCARD TEMP');
$session->quit;

my $standby = new_standby('standby', $node);
my $all = "SELECT * FROM tde_heap.coverage WHERE object <> 'public.unlogged_pkey' ORDER BY object, kind";
is($standby->safe_psql('db', $all), sql($all), 'a standby says the same');
is($standby->safe_psql('db', 'SELECT object FROM tde_heap.coverage WHERE encrypted IS NULL'),
    'public.unlogged_pkey', 'except of a file that it lacks');

done_testing();
